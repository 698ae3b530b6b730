//! How the cluster commands handle a low limit on open files, and terminal escape codes in a patch.

use super::{ExistingFixture, UP};

#[test]
fn a_low_soft_limit_on_open_files_does_not_stop_a_cluster() {
    let fixture = ExistingFixture::booted(1, 15);
    fixture.shell(&format!("ulimit -S -n 20; exec \"$0\" {UP}")).succeeds();
}

#[test]
fn escape_codes_in_a_patch_are_spelled_out_in_the_plan() {
    let fixture = ExistingFixture::running(1, 1);
    let patch = r#"{machine: {nodeAnnotations: {"a\e[2K\nb": "c\e[1A"}}}"#;
    fixture.edit_project("  pools:", &format!("  patches: [{patch}]\n  pools:"));
    let plan = fixture.run("plan").succeeds().never_says("\x1B").stdout;
    assert!(plan.contains(r"a\u001b[2K b"), "{plan}");
    fixture.run("up").exits(2).says(r"a\u001b[2K b").never_says("\x1B");
}
