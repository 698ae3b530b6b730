//! Runs a test in its own network namespace.

use std::process::Command;

use crate::lab::pxe::INSIDE;
use crate::sandbox::{Run, installed, skip};

/// Makes the calling test run in a network namespace that has only loopback. Inside that namespace,
/// it returns true. Outside, it reruns the test in such a namespace and returns false. The caller
/// must then return at once.
pub fn is_isolated() -> bool {
    is_in_namespace("ip link set lo up && \"$@\"")
}

/// Like `is_isolated`, but `script` sets the namespace up and then runs its arguments, which start
/// the test. Every process in the namespace ends with the script.
pub fn is_in_namespace(script: &str) -> bool {
    if std::env::var_os(INSIDE).is_some() {
        return true;
    }
    if !installed(&["unshare", "ip"]) {
        return false;
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount", "--pid", "--kill-child", "--mount-proc"]);
        command.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
        command
    };
    if !unshare().arg("true").output().unwrap().status.success() {
        skip("network namespaces");
        return false;
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = unshare();
    command.args(["sh", "-ec", script, "sh"]).arg(std::env::current_exe().unwrap());
    let Run { code, stdout, stderr } = command
        .args(["--exact", &test, "--test-threads=2"])
        .env(INSIDE, "1")
        .output()
        .unwrap()
        .into();
    assert!(code == 0 && stdout.contains(" 1 passed"), "{stdout}{stderr}");
    false
}
