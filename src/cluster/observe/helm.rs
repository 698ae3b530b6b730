//! Reads Helm's records of the add-ons' releases.

use std::io::{BufReader, Read};

use base64::prelude::*;
use flate2::read::GzDecoder;
use serde_json::Value;

use crate::cluster::desired::Release;
use crate::cluster::observed::Revision;
use crate::concurrent;
use crate::error::Result;
use crate::kubernetes::Kubernetes;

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
    let path = ["api", "v1", "namespaces", &release.chart.namespace, "secrets"];
    let records =
        kubernetes.metadata(&path, &format!("owner=helm,name={}", release.chart.name)).await?;
    let revisions = records.into_iter().map(|mut record| {
        let [number, own, status, inputs] = ["version", REVISION_LABEL, "status", INPUTS_LABEL]
            .map(|key| record.labels.remove(key));
        Revision {
            inputs: inputs.filter(|_| own == number),
            number: number.and_then(|text| text.parse().ok()).unwrap_or_default(),
            status: status.unwrap_or_default(),
            secret: record.name,
            chart_version: None,
        }
    });
    let mut last = revisions.max_by_key(|revision| revision.number);
    let will_change =
        |last: &&mut Revision| last.inputs.as_ref().is_some_and(|own| *own != release.digest);
    if let Some(last) = last.as_mut().filter(will_change).filter(|_| release.moves_one_minor) {
        let record = kubernetes.object(&[&path[..], &[&last.secret]].concat()).await?;
        last.chart_version = record.as_ref().and_then(chart_version);
    }
    Ok(last)
}

/// Helm stores a release as JSON, compressed and in base64. A Secret adds its own base64.
fn chart_version(record: &Value) -> Option<String> {
    let stored = BASE64_STANDARD.decode(record["data"]["release"].as_str()?).ok()?;
    let compressed = BASE64_STANDARD.decode(stored).ok()?;
    let text = BufReader::new(GzDecoder::new(&compressed[..]).take(MAX_RECORD_BYTES));
    let release: Value = serde_json::from_reader(text).ok()?;
    release["chart"]["metadata"]["version"].as_str().map(String::from)
}
