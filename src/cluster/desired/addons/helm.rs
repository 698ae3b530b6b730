//! Installing releases with the user's `helm`. A label on each says what it was made from.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use base64::prelude::*;
use serde_json::{Value, json};

use super::Release;
use crate::concurrent;
use crate::deadline::Deadline;
use crate::error::{Error, IoContext, Result};
use crate::kubernetes::Kubernetes;
use crate::process::Program;
use crate::progress::Task;
use crate::talos::config::CLUSTER_LABEL;

const HELM: Program = Program {
    name: "helm",
    install_hint: "add-ons need Helm 3.13 or later",
    deadline: Duration::from_secs(15 * 60),
    harmless_exit: None,
};
const INPUTS_LABEL: &str = "talosimg/inputs";
/// Helm copies labels into later revisions, whoever makes them. This tells ours apart.
const REVISION_LABEL: &str = "talosimg/revision";
const SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";
/// Talos makes its own resource types just after the API starts, and a VIP moves as nodes join.
const TRANSIENT: [&str; 5] = [
    "no matches for kind",
    "connection refused",
    "connection reset",
    "cluster unreachable",
    "etcdserver:",
];

pub enum Change {
    /// With what.
    Install(String, String),
    Foreign(String),
}

/// Helm's record of a release's last revision.
struct Revision {
    secret: String,
    number: u64,
    status: String,
    /// None if someone else made it.
    inputs: Option<String>,
}

impl Release {
    async fn last_revision(&self, kubernetes: &Kubernetes) -> Result<Option<Revision>> {
        let path = ["api", "v1", "namespaces", &self.chart.namespace, "secrets"];
        let records =
            kubernetes.metadata(&path, &format!("owner=helm,name={}", self.chart.name)).await?;
        let revisions = records.into_iter().map(|mut record| {
            let [number, own, status, inputs] = ["version", REVISION_LABEL, "status", INPUTS_LABEL]
                .map(|key| record.labels.remove(key));
            Revision {
                inputs: inputs.filter(|_| own == number),
                number: number.and_then(|text| text.parse().ok()).unwrap_or_default(),
                status: status.unwrap_or_default(),
                secret: record.name,
            }
        });
        Ok(revisions.max_by_key(|revision| revision.number))
    }

    fn change(&self, last: Option<&Revision>) -> Option<Change> {
        let name = self.chart.name.clone();
        let source = self
            .chart
            .version
            .as_ref()
            .map_or("its local chart".into(), |version| format!("chart {version}"));
        let why = match last {
            None => "",
            Some(Revision { inputs: None, .. }) => return Some(Change::Foreign(name)),
            Some(Revision { status, .. }) if status != "deployed" => {
                ", again, since the last attempt did not end well"
            }
            Some(Revision { inputs, .. }) if inputs.as_ref() == Some(&self.digest) => return None,
            Some(_) => ", as an upgrade, since its chart, values or token changed",
        };
        Some(Change::Install(name, format!("{source} in {}{why}", self.chart.namespace)))
    }
}

/// Where the API does not answer, all may be due.
pub async fn survey(
    releases: &[Release],
    kubernetes: &Kubernetes,
    may_answer: bool,
) -> Result<Vec<Change>> {
    let answers = !releases.is_empty() && may_answer && kubernetes.ready().await.is_ok();
    let looks = concurrent::join(releases.iter().map(async |release| {
        let last = if answers { release.last_revision(kubernetes).await? } else { None };
        Ok(release.change(last.as_ref()))
    }));
    let changes: Vec<Change> = crate::error::all(looks.await)?.into_iter().flatten().collect();
    if changes.iter().any(|change| matches!(change, Change::Install(..))) {
        check_version().await?;
    }
    Ok(changes)
}

async fn check_version() -> Result<()> {
    let mut said = Vec::new();
    HELM.run(&["version".into(), "--short".into()], |bytes| said.extend_from_slice(bytes)).await?;
    let said = String::from_utf8_lossy(&said);
    let numbers: Vec<u64> = said
        .trim_start_matches('v')
        .split('.')
        .map_while(|number| number.parse().ok())
        .take(2)
        .collect();
    match numbers[..] {
        [major, minor] if (major, minor) < (3, 13) => {
            Err(Error::input(format!("helm {major}.{minor} cannot label a release"))
                .hint(HELM.install_hint))
        }
        _ => Ok(()),
    }
}

pub struct Installer<'a> {
    pub kubernetes: &'a Kubernetes,
    pub kubeconfig: &'a Path,
    pub context: &'a str,
    pub cluster_id: &'a str,
}

impl Installer<'_> {
    pub async fn install(&self, release: &Release) -> Result<()> {
        let (task, mut patience) = (
            Task::new(&release.chart.name),
            Deadline::minutes(2, "").first_pause(Duration::from_secs(2)),
        );
        loop {
            match self.attempt(release, &task).await {
                Err(error)
                    if TRANSIENT.iter().any(|words| error.to_string().contains(words))
                        && patience.pause().await.is_ok() => {}
                done => return done.map_err(|error| error.context(&release.chart.name)),
            }
        }
    }

    async fn attempt(&self, release: &Release, task: &Task) -> Result<()> {
        let (chart, last) = (&release.chart, release.last_revision(self.kubernetes).await?);
        let Some(Change::Install(..)) = release.change(last.as_ref()) else { return Ok(()) };
        task.step("installing with helm");
        let namespace = ["api", "v1", "namespaces", &chart.namespace];
        let mut next = last.as_ref().map_or(1, |last| last.number.saturating_add(1));
        // A killed helm leaves this, and would refuse to go on for ever.
        if let Some(stuck) = last.filter(|last| last.status.starts_with("pending")) {
            self.kubernetes.delete(&[&namespace[..], &["secrets", &stuck.secret]].concat()).await?;
            next = stuck.number;
        }
        let existing = self.kubernetes.object(&namespace).await?;
        if existing.as_ref().is_none_or(|found| {
            chart.privileged && found["metadata"]["labels"][SECURITY_LABEL] != "privileged"
        }) {
            let labels: Value =
                chart.privileged.then_some((SECURITY_LABEL, "privileged")).into_iter().collect();
            let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": chart.namespace, "labels": labels}});
            self.kubernetes.apply(&namespace, &object).await?;
        }
        if let Some(name) = &chart.secret {
            self.store_token(&[&namespace[..], &["secrets", name]].concat(), name, release).await?;
        }
        let kubeconfig = std::path::absolute(self.kubeconfig).cannot("find", self.kubeconfig)?;
        let options = [
            Some(("kubeconfig", kubeconfig.display().to_string())),
            Some(("kube-context", self.context.into())),
            Some(("namespace", chart.namespace.clone())),
            Some(("labels", format!("{INPUTS_LABEL}={},{REVISION_LABEL}={next}", release.digest))),
            Some(("values", "-".into())),
            chart.repo.clone().map(|repo| ("repo", repo)),
            chart.version.clone().map(|version| ("version", version)),
        ];
        let options =
            options.into_iter().flatten().map(|(name, value)| format!("--{name}={value}"));
        // With no values at all, helm would keep the last ones.
        let args =
            ["upgrade", "--install", "--reset-values"].map(String::from).into_iter().chain(options);
        let args: Vec<OsString> = args
            .chain(["--".into(), chart.name.clone(), chart.chart.clone()])
            .map(Into::into)
            .collect();
        // Older ones prefer a local folder of a chart's name to its repository.
        let empty = tempfile::tempdir().cannot("write to", &std::env::temp_dir())?;
        HELM.run_in(empty.path(), &args, release.values.expose().as_bytes(), |_| {}).await
    }

    /// Not through Helm, which would keep it in every revision.
    async fn store_token(&self, path: &[&str], name: &str, release: &Release) -> Result<()> {
        if self
            .kubernetes
            .object(path)
            .await?
            .is_some_and(|found| found["metadata"]["labels"][CLUSTER_LABEL] != self.cluster_id)
        {
            return Err(Error::failed(format!("the Secret {name} is someone else's"))
                .hint(format!("to hand it over, label it {CLUSTER_LABEL}={}", self.cluster_id)));
        }
        let data: Value = release
            .secret
            .iter()
            .map(|(key, value)| (*key, BASE64_STANDARD.encode(value.expose())))
            .collect();
        let metadata = json!({"name": name, "labels": {CLUSTER_LABEL: self.cluster_id}});
        self.kubernetes
            .apply(
                path,
                &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}),
            )
            .await
    }
}
