//! Reads `src/` and checks its layout: which module may import which, and where a Talos config
//! path or a cloud's name may appear.
//!
//! Comments, help text and `#[cfg(test)]` code are exempt from every rule. The tables in this file
//! are the only thing to edit when a module is added. A new cloud needs no edit.

mod cases;
mod imports;
mod names;
mod source;

use std::path::Path;

use self::source::Crate;

/// One line of a layer list.
enum Layer {
    /// These modules may import each other, as long as they form no circle.
    Open(&'static [&'static str]),
    /// These modules may not import each other.
    Independent(&'static [&'static str]),
}

use Layer::{Independent, Open};

/// The folders of `src/`, from the top. A module may not import from a line above its own.
/// The single files of `src/` belong to the last line.
const TOP_LAYERS: &[Layer] = &[
    Open(&["cli"]),
    Independent(&["cluster", "import"]),
    Open(&["publish"]),
    Independent(&["provider", "netboot", "talos", "kubernetes", "power"]),
    Open(&["image", "project"]),
    Open(&["model", "http", "yaml", "error"]),
];

/// The modules of `src/cluster/`, from the top. Every one must be listed.
const CLUSTER_LAYERS: &[Layer] = &[
    Open(&["commands"]),
    Open(&["apply"]),
    Open(&["serve"]),
    Open(&["load"]),
    Open(&["observe"]),
    Open(&["targets"]),
    Open(&["plan"]),
    Open(&["observed"]),
    Open(&["desired"]),
    Independent(&["state", "snapshot"]),
];

/// The folders of `src/provider/` that are not clouds. Every other folder there is a cloud, and the
/// folder's name is the cloud's name.
const NOT_CLOUDS: &[&str] = &["common", "existing", "pxe"];

/// The files that may name any cloud: the list of providers, and the list of Talos's platforms.
const MAY_NAME_CLOUDS: &[&str] = &["src/provider/mod.rs", "src/model/platform.rs"];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Violation {
    file: String,
    line: usize,
    rule: &'static str,
    detail: String,
}

/// One line for each violation, as `FILE:LINE: RULE: DETAIL`.
fn report(mut violations: Vec<Violation>) -> Vec<String> {
    violations.sort();
    violations.dedup();
    let line = |Violation { file, line, rule, detail }| format!("{file}:{line}: {rule}: {detail}");
    violations.into_iter().map(line).collect()
}

#[track_caller]
fn assert_src_passes(check: fn(&Crate) -> Vec<Violation>) {
    let lines = report(check(&Crate::read(Path::new(env!("CARGO_MANIFEST_DIR")))));
    assert!(lines.is_empty(), "{} violations:\n{}", lines.len(), lines.join("\n"));
}

#[test]
fn no_import_points_up_or_forms_a_circle() {
    assert_src_passes(imports::check);
}

#[test]
fn only_the_talos_module_knows_config_paths() {
    assert_src_passes(names::check_config_paths);
}

#[test]
fn no_cloud_is_named_outside_its_folder() {
    assert_src_passes(names::check_cloud_names);
}
