//! Checks the project files in the manual, and each command's help.

use std::path::Path;

use crate::sandbox::{Sandbox, names_in};
use crate::up::SECRETS;

#[test]
fn every_project_file_in_the_docs_is_accepted_and_renders() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = names_in(&root.join("docs")).into_iter().map(|name| format!("docs/{name}"));
    let mut clusters = 0;
    for page in pages.filter(|page| page.ends_with(".md")).chain(["README.md".into()]) {
        let text = std::fs::read_to_string(root.join(&page)).unwrap();
        let blocks = text.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
        for project in
            blocks.filter(|block| block.lines().any(|line| line.starts_with("version: 1")))
        {
            let mut sandbox = Sandbox::new();
            sandbox.set_env("TALOSIMG_HCLOUD_CLUSTER_TOKEN", "for-the-cluster");
            sandbox.write("talosimg.yaml", project);
            sandbox.write("secrets.yaml", SECRETS);
            let has_cluster = project.lines().any(|line| line == "cluster:");
            clusters += usize::from(has_cluster);
            let run = sandbox.run(if has_cluster { "render" } else { "schematic" });
            assert_eq!(run.code, 0, "{page}: {run:?}");
        }
    }
    assert!(clusters >= 3, "only {clusters} were found");
}

#[test]
fn every_command_has_an_example_and_a_man_page() {
    let sandbox = Sandbox::new();
    let written = sandbox.run("man pages --json").succeeds().json();
    let pages = names_in(&sandbox.path("pages"));
    assert_eq!(written["files"].as_array().unwrap().len(), pages.len());
    assert!(pages.contains(&"talosimg-upgrade.1".into()), "{pages:?}");
    let words = pages.iter().map(|page| page.trim_end_matches(".1").split('-').skip(1));
    let commands = words.map(|words| Vec::from_iter(words.chain(["--help"])).join(" "));
    let lacking =
        commands.filter(|command| !sandbox.run(command).succeeds().stdout.contains("Example"));
    assert_eq!(Vec::from_iter(lacking), [""; 0]);
}
