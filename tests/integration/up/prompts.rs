//! The confirmation prompt of `up`: what can run while it waits, and when it asks again.

use super::ExistingFixture;
use crate::sandbox::wait_until;
use crate::terminal::TerminalSession;

#[test]
fn other_commands_run_while_a_first_up_waits_for_its_answer() {
    let fixture = ExistingFixture::booted(1, 0);
    std::fs::remove_file(fixture.path("secrets.yaml")).unwrap();
    let mut up = TerminalSession::start(&fixture, "up --timeout 60s");
    up.wait_for_prompt();
    for command in ["plan", "status", "render"] {
        assert!(
            !fixture.path("secrets.yaml").exists()
                && !fixture.path(".secrets.yaml.partial").exists()
        );
        let mut other = fixture.start(command);
        wait_until(command, || other.has_ended());
        other.finish().succeeds();
    }
    let secrets = fixture.text("secrets.yaml");
    up.answer("y");
    up.exits(0);
    assert_eq!(fixture.text("secrets.yaml"), secrets);
    fixture.run("plan --check").succeeds();
}

#[test]
fn a_node_that_was_unreachable_in_the_plan_is_not_rebooted_without_a_new_prompt() {
    for (answer, code, changes) in [("n", 1, &[][..]), ("y", 0, &["ApplyConfiguration 1"])] {
        let fixture = ExistingFixture::running(1, 1);
        fixture.add_to_node("web-1", "patches: [{machine: {udev: {rules: [new-rule]}}}]");
        fixture.nodes[1].power_off();
        std::fs::remove_file(fixture.path(".talosimg/talosconfig")).unwrap();
        let mut up = TerminalSession::start(&fixture, "up --timeout 60s");
        assert!(up.wait_for_prompt().starts_with("wait  web-1"));
        up.answer("y");
        wait_until("up has begun", || fixture.path(".talosimg/talosconfig").exists());
        fixture.nodes[1].power_on();
        let shown = up.wait_for_prompt();
        assert!(shown.contains("reboot  web-1") && shown.contains("new-rule"), "{shown}");
        fixture.assert_no_changes();
        up.answer(answer);
        up.exits(code);
        assert_eq!(fixture.take_changes(), changes);
    }
}
