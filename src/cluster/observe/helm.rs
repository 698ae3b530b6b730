//! Reads Helm's records of the add-ons' releases.

use std::collections::BTreeSet;
use std::io::{BufReader, Read};

use base64::prelude::*;
use flate2::read::GzDecoder;
use serde_json::Value;

use crate::cluster::desired::Release;
use crate::cluster::observed::{InstalledRelease, ReleaseRecord, Revision};
use crate::concurrent;
use crate::error::Result;
use crate::kubernetes::{Kubernetes, ObjectId, manager_of, parse_objects};

/// The label that says whether a revision's values came from an encrypted file.
pub const ENCRYPTED_LABEL: &str = "talosimg/encrypted";
/// The label that holds the digest of what a revision was made from.
pub const INPUTS_LABEL: &str = "talosimg/inputs";
/// Helm copies labels into later revisions, whoever makes them. This one holds the number of the
/// revision that talosimg made, and so tells ours from the others.
pub const REVISION_LABEL: &str = "talosimg/revision";

const MAX_RECORD_BYTES: u64 = 64 << 20;

/// While the API does not answer, every release counts as missing. The installer looks again
/// before it acts.
pub async fn last_revisions(
    releases: &[Release],
    kubernetes: &Kubernetes,
    may_answer: bool,
) -> Result<Vec<Option<Revision>>> {
    let answers = !releases.is_empty() && may_answer && kubernetes.ready().await.is_ok();
    concurrent::all(releases.iter().map(async |release| {
        if answers { last_revision(release, kubernetes).await } else { Ok(None) }
    }))
    .await
}

pub async fn last_revision(release: &Release, kubernetes: &Kubernetes) -> Result<Option<Revision>> {
    let will_change =
        |last: &Revision| last.inputs.as_ref().is_some_and(|own| *own != release.digest);
    read_revision(kubernetes, &release.chart.namespace, release.name(), &will_change).await
}

async fn read_revision(
    kubernetes: &Kubernetes,
    namespace: &str,
    name: &str,
    needs_record: &dyn Fn(&Revision) -> bool,
) -> Result<Option<Revision>> {
    let path = ["api", "v1", "namespaces", namespace, "secrets"];
    let records = kubernetes.metadata(&path, &format!("owner=helm,name={name}")).await?;
    let revisions = records.into_iter().map(|mut record| {
        let [number, own, status, inputs] = ["version", REVISION_LABEL, "status", INPUTS_LABEL]
            .map(|key| record.labels.remove(key));
        Revision {
            inputs: inputs.filter(|_| own == number),
            number: number.and_then(|text| text.parse().ok()).unwrap_or_default(),
            status: status.unwrap_or_default(),
            had_encrypted_values: record
                .labels
                .get(ENCRYPTED_LABEL)
                .is_some_and(|own| own == "true"),
            secret: record.name,
            record: None,
        }
    });
    let mut last = revisions.max_by_key(|revision| revision.number);
    if let Some(last) = last.as_mut().filter(|last| needs_record(last)) {
        let secret = kubernetes.object(&[&path[..], &[&last.secret]].concat()).await?;
        last.record = secret.and_then(|secret| decode(&secret, namespace));
    }
    Ok(last)
}

/// Helm stores a release as JSON, compressed and in base64. A Secret adds its own base64.
fn decode(secret: &Value, namespace: &str) -> Option<ReleaseRecord> {
    let stored = BASE64_STANDARD.decode(secret["data"]["release"].as_str()?).ok()?;
    let compressed = BASE64_STANDARD.decode(stored).ok()?;
    let text = BufReader::new(GzDecoder::new(&compressed[..]).take(MAX_RECORD_BYTES));
    let release: Value = serde_json::from_reader(text).ok()?;
    let objects =
        parse_objects("a release", release["manifest"].as_str().unwrap_or_default().into()).ok()?;
    let mut objects = Vec::from_iter(objects.iter().map(ObjectId::of));
    objects
        .iter_mut()
        .filter(|id| id.namespace.is_empty())
        .for_each(|id| id.namespace = namespace.into());
    Some(ReleaseRecord {
        chart_version: release["chart"]["metadata"]["version"].as_str()?.into(),
        values: release["config"].clone().into(),
        objects,
    })
}

/// The releases that talosimg has made a revision of, except those of `known`.
pub async fn installed_releases(
    kubernetes: &Kubernetes,
    known: &[Release],
) -> Result<Vec<InstalledRelease>> {
    let records = kubernetes
        .metadata(&["api", "v1", "secrets"], &format!("owner=helm,{INPUTS_LABEL}"))
        .await?;
    let mut found = BTreeSet::from_iter(
        records.into_iter().filter_map(|mut own| Some((own.labels.remove("name")?, own.namespace))),
    );
    found.retain(|(name, namespace)| {
        !known.iter().any(|own| own.name() == name && own.chart.namespace == *namespace)
    });
    let releases = concurrent::try_join(found.into_iter().map(async |(name, namespace)| {
        let Some(last) = read_revision(kubernetes, &namespace, &name, &|_| true).await? else {
            return Ok(None);
        };
        let (mut workloads, mut manager) = (Vec::new(), None);
        for id in
            last.record.iter().flat_map(|record| &record.objects).filter(|id| id.is_workload())
        {
            let live = kubernetes.workload(id).await?;
            let tool = live.as_ref().and_then(|live| manager_of(live, &Value::Null));
            manager = manager.or(tool.filter(|tool| *tool != "Helm"));
            workloads.push((id.clone(), id.rollout_trouble(live.as_ref())));
        }
        Ok(Some(InstalledRelease { name, namespace, last, workloads, manager }))
    }));
    Ok(releases.await?.into_iter().flatten().collect())
}
