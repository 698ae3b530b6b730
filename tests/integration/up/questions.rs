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
