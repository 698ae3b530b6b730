//! Machine configs, checked against the real talosctl.

mod checks;
mod containers;
mod documents_shape;
mod import;
mod merging;
mod patch_errors;
mod patches;
mod render;
mod secrets;
mod validate_and_lock;
mod variables;

use serde_json::Value;

use crate::sandbox::{Sandbox, installed, optional_path};

const HEAD: &str = "version: 1\ntalos: v1.12.6\ntargets: {booted: {type: existing}}\n";
const POOLS: &str = "  pools:
    cp: {role: controlplane, installDisk: /dev/sda, nodes: {cp-1: {address: 127.0.0.11}}}
    web: {installDisk: /dev/sda, nodes: {web-1: {address: '127.0.0.21:50001'}}}
";

fn newer_talosctl() -> Option<String> {
    optional_path("TALOSIMG_TEST_TALOSCTL", "talosctl 1.14")
        .map(|path| format!("'{}'", path.display()))
}

/// The first document of this kind, or null.
fn of_kind<'a>(documents: &'a Value, kind: &str) -> &'a Value {
    documents.as_array().unwrap().iter().find(|own| own["kind"] == kind).unwrap_or(&Value::Null)
}

impl Sandbox {
    /// Writes a project with one control plane, one worker, and these extra keys in `cluster`.
    fn write_cluster(&self, keys: &str) {
        self.write("talosimg.yaml", format!("{HEAD}cluster:\n  name: lab\n{keys}{POOLS}"));
    }

    /// A sandbox with a project and secrets. talosctl generates the secrets, because it is faster
    /// than a debug build of talosimg.
    fn with_talosctl() -> Option<Self> {
        let sandbox = Self::new();
        (installed(&["talosctl"]) && sandbox.has_python_module("yaml")).then(|| {
            sandbox.shell("talosctl gen secrets").succeeds();
            sandbox.write_cluster("");
            sandbox
        })
    }

    /// Like `write_cluster`, on Talos 1.14 and with its contract.
    fn write_cluster_of_1_14(&self, keys: &str) {
        self.write_cluster(&format!("  contract: v1.14\n{keys}"));
        self.edit_project("v1.12.6", "v1.14.7");
    }

    /// Has a talosctl of 1.14 or later validate every rendered config, if there is one.
    #[track_caller]
    fn validate_on_1_14(&self) {
        if let Some(talosctl) = newer_talosctl() {
            self.shell(&format!(
                "for node in out/*.yaml; do {talosctl} validate -m metal -c $node; done"
            ))
            .succeeds();
        }
    }

    /// Renders, and returns the documents of the control plane and those of the worker.
    #[track_caller]
    fn rendered(&self) -> [Value; 2] {
        self.run("render").succeeds();
        self.parsed(&["out/cp-1.yaml", "out/web-1.yaml"]).try_into().unwrap()
    }

    /// The documents of each file, as PyYAML parses them.
    fn parsed(&self, files: &[&str]) -> Vec<Value> {
        let output = self.peer("yaml_to_json.py").args(files).output().unwrap();
        crate::sandbox::Run::from(output).succeeds().json().as_array().unwrap().clone()
    }
}
