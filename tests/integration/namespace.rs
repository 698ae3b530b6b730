//! Running a test again inside network namespaces of its own.

use std::process::Command;

use crate::lab::pxe::INSIDE;
use crate::sandbox::{Run, installed, skip};

/// True inside a namespace with only loopback. Outside, it runs the test again in one.
pub fn is_isolated() -> bool {
    is_inside("ip link set lo up && \"$@\"")
}

/// `script` starts the test, which it gets as its arguments. All that it starts ends with it.
pub fn is_inside(script: &str) -> bool {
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
