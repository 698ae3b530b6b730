//! What happens while `up` waits for an answer, and what it asks again.

use super::Site;
use crate::sandbox::wait_until;
use crate::terminal::Dialogue;

#[test]
fn other_commands_run_while_a_first_up_waits_for_its_answer() {
    let site = Site::booted(1, 0);
    std::fs::remove_file(site.path("secrets.yaml")).unwrap();
    let mut up = Dialogue::start(&site, "up --timeout 60s");
    up.awaits_question();
    for command in ["plan", "status", "render"] {
        assert!(
            !site.path("secrets.yaml").exists() && !site.path(".secrets.yaml.partial").exists()
        );
        let mut other = site.start(command);
        wait_until(command, || other.has_ended());
        other.finish().succeeds();
    }
    let secrets = site.text("secrets.yaml");
    up.answer("y");
    up.exits(0);
    assert_eq!(site.text("secrets.yaml"), secrets);
    site.run("plan --check").succeeds();
}

#[test]
fn a_node_that_was_silent_in_the_plan_is_not_rebooted_unshown() {
    for (answer, code, changes) in [("n", 1, &[][..]), ("y", 0, &["ApplyConfiguration 1"])] {
        let site = Site::running(1, 1);
        site.add_to_node("web-1", "patches: [{machine: {udev: {rules: [new-rule]}}}]");
        site.nodes[1].power_off();
        std::fs::remove_file(site.path(".talosimg/talosconfig")).unwrap();
        let mut up = Dialogue::start(&site, "up --timeout 60s");
        assert!(up.awaits_question().starts_with("wait  web-1"));
        up.answer("y");
        wait_until("up has begun", || site.path(".talosimg/talosconfig").exists());
        site.nodes[1].power_on();
        let shown = up.awaits_question();
        assert!(shown.contains("reboot  web-1") && shown.contains("new-rule"), "{shown}");
        site.assert_untouched();
        up.answer(answer);
        up.exits(code);
        assert_eq!(site.changes(), changes);
    }
}
