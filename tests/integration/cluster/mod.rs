//! Machine configs, checked against the real talosctl.

mod checks;
mod patch_errors;
mod patches;
mod render;
mod secrets;

use serde_json::Value;

use crate::sandbox::{Sandbox, installed};

const HEAD: &str = "version: 1\ntalos: v1.12.6\ntargets: {booted: {type: existing}}\n";
const POOLS: &str = "  pools:
    cp: {role: controlplane, installDisk: /dev/sda, nodes: {cp-1: {address: 127.0.0.11}}}
    web: {installDisk: /dev/sda, nodes: {web-1: {address: '127.0.0.21:50001'}}}
";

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

    /// The documents of each file, as PyYAML parses them.
    fn parsed(&self, files: &[&str]) -> Vec<Value> {
        let output = self.peer("yaml_to_json.py").args(files).output().unwrap();
        crate::sandbox::Run::from(output).succeeds().json().as_array().unwrap().clone()
    }
}
