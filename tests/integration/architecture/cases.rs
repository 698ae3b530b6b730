//! Small crates that show that each rule can fail, and what each rule lets through.

use super::names::{check_cloud_names, check_config_paths};
use super::source::Crate;
use super::{Violation, imports, report};

fn run(check: fn(&Crate) -> Vec<Violation>, files: &[(&str, &str)]) -> Vec<String> {
    report(check(&Crate::parse(files.iter().copied())))
}

#[test]
fn an_import_that_points_up_is_found_however_it_is_written() {
    for code in [
        "\nuse crate::cli::Flags;",
        "use crate::{model::Name,\n cli::{self as up}};",
        "\nuse super::cli::*;",
        "fn f() {\n println!(\"{}\", crate::cli::NAME) }",
        "mod inner {\n use super::super::cli::Flags; }",
        "\nuse crate::Flags;",
    ] {
        let files = [
            ("src/lib.rs", "pub use cli::Flags;"),
            ("src/cli/mod.rs", "use crate::talos::Node; pub struct Flags;"),
            ("src/talos/mod.rs", code),
        ];
        let expected = ["src/talos/mod.rs:2: import points up: talos imports cli"];
        assert_eq!(run(imports::check, &files), expected, "{code}");
    }
}

#[test]
fn the_stages_of_cluster_have_an_order_and_none_may_be_left_out() {
    let files = [
        ("src/cluster/mod.rs", "pub use self::apply::*;"),
        ("src/cluster/apply/mod.rs", "use super::plan::Plan; pub struct Options;"),
        ("src/cluster/plan/guards.rs", "use crate::cluster::Options;"),
        ("src/cluster/extra.rs", ""),
        ("src/error.rs", "use crate::cluster::Anything;"),
    ];
    let expected = [
        "src/cluster/extra.rs:1: module has no layer: \
         add extra to a table in tests/integration/architecture/mod.rs",
        "src/cluster/plan/guards.rs:1: import points up: plan imports apply",
        "src/error.rs:1: import points up: error imports cluster",
    ];
    assert_eq!(run(imports::check, &files), expected);
}

#[test]
fn independent_modules_and_clouds_may_not_import_each_other() {
    let files = [
        ("src/talos/mod.rs", ""),
        ("src/provider/mod.rs", "use self::{one::One, two::Two};"),
        ("src/provider/common/mod.rs", ""),
        ("src/provider/one/mod.rs", "use crate::talos::Node; use super::common::Price;"),
        ("src/provider/two/api.rs", "use super::super::one::One;"),
    ];
    let expected = [
        "src/provider/one/mod.rs:1: import between independent modules: provider imports talos",
        "src/provider/two/api.rs:1: import between clouds: two imports one",
    ];
    assert_eq!(run(imports::check, &files), expected);
}

#[test]
fn a_circle_is_found_through_a_subfolder_and_a_re_export() {
    let files = [
        ("src/netboot/mod.rs", "pub use self::c::Third as Renamed;"),
        ("src/netboot/a.rs", "use super::b::inner::Second;"),
        ("src/netboot/b/inner.rs", "use crate::netboot;\nfn f(_: netboot::Renamed) {}"),
        ("src/netboot/c.rs", "fn f() { super::a::g() }"),
        ("src/netboot/d.rs", "use super::a::First;"),
    ];
    let expected = [
        "src/netboot/a.rs:1: import circle: a -> b -> c -> a",
        "src/netboot/b/inner.rs:2: import circle: b -> c -> a -> b",
        "src/netboot/c.rs:1: import circle: c -> a -> b -> c",
    ];
    assert_eq!(run(imports::check, &files), expected);
}

#[test]
fn a_parents_own_items_and_test_code_may_be_imported_freely() {
    let files = [
        ("src/cli/mod.rs", ""),
        ("src/http/mod.rs", "use self::retry::Backoff; pub struct Reply; #[cfg(test)] mod tests;"),
        ("src/http/retry.rs", "use super::Reply; use tempfile::tempfile; // crate::cli::Flags"),
        ("src/http/tests.rs", "use crate::cli::Flags;"),
        ("src/http/tls.rs", "#[cfg(test)] mod tests { use crate::cli::Flags; }"),
    ];
    assert_eq!(run(imports::check, &files), [""; 0]);
}

#[test]
fn a_config_path_is_found_however_it_is_written() {
    for (code, found) in [
        (r#"touches("machine.install.image")"#, "machine.install"),
        (r#"get(&["cluster", "etcd", "image"])"#, "cluster.etcd"),
        (r#"config["cluster"]["network"]["podSubnets"]"#, "cluster.network.podSubnets"),
        (r#"json!({"machine": {"kubelet": {}}})"#, "machine.kubelet"),
        (r#"pointer("/machine/network")"#, "machine.network"),
        (r#"hint("patch `machine.kubelet.registerWithFQDN`")"#, "machine.kubelet"),
        (r#"path.starts_with("cluster.")"#, "cluster."),
        (r#"kind == "HostnameConfig""#, "HostnameConfig"),
    ] {
        let files = [("src/talos/diff.rs", code), ("src/cluster/plan.rs", code)];
        let expected = format!("src/cluster/plan.rs:1: Talos config outside src/talos/: {found}");
        assert_eq!(run(check_config_paths, &files), [expected]);
    }
}

#[test]
fn the_projects_keys_are_not_config_paths() {
    let code = r#"
        /// Sets `machine.install.image`.
        fn f(machine: MachineConfig) {
            locate(&["cluster", "network", "nodes"], "cluster.secrets", "set `machine.type`");
            read("/cluster/nextid", "cluster.local", "VM.Config.CPU", machine.install);
        }"#;
    assert_eq!(run(check_config_paths, &[("src/cluster/plan.rs", code)]), [""; 0]);
}

#[test]
fn a_clouds_name_is_found_in_identifiers_and_strings() {
    for code in [
        "enum Target { BlueSky }",
        "fn bluesky_api() {}",
        "use crate::provider::bluesky;",
        r#"var("BLUESKY_TOKEN")"#,
        r#"#[arg(long = "bluesky-ca")] struct Flag;"#,
        r#"hint("try\nBluesky's console")"#,
    ] {
        for file in ["src/cli/flags.rs", "src/provider/aws/mod.rs"] {
            let files = [("src/provider/bluesky/mod.rs", code), (file, code)];
            let expected = format!("{file}:1: cloud named outside its folder: bluesky");
            assert_eq!(run(check_cloud_names, &files), [expected], "{code}");
        }
    }
}

#[test]
fn comments_help_text_platforms_and_the_list_may_name_a_cloud() {
    let code = r#"
        //! AWS
        /// AWS
        #[command(after_help = "AWS")]
        fn draws(pxe: Existing) { aws_lc_rs::init(Platform::AWS).help("AWS") } // AWS
        const EXAMPLES: &str = "publish --to aws";"#;
    let files = [
        ("src/provider/mod.rs", "mod aws; use self::aws::Aws;"),
        ("src/provider/aws/mod.rs", ""),
        ("src/provider/pxe/mod.rs", ""),
        ("src/cli/flags.rs", code),
    ];
    assert_eq!(run(check_cloud_names, &files), [""; 0]);
}

#[test]
fn test_code_may_name_anything_and_the_code_after_it_may_not() {
    let named = r#"fn f() { get("machine.install", "aws") }"#;
    let code = format!("#[cfg(test)] mod tests; #[cfg(test)] mod more {{ {named} }}\n{named}");
    let files = [
        ("src/provider/aws/mod.rs", ""),
        ("src/cli/mod.rs", &*code),
        ("src/cli/tests/mod.rs", named),
        ("src/cli/tests/deeper.rs", named),
    ];
    let expected = "src/cli/mod.rs:2: Talos config outside src/talos/: machine.install";
    assert_eq!(run(check_config_paths, &files), [expected]);
    let expected = "src/cli/mod.rs:2: cloud named outside its folder: aws";
    assert_eq!(run(check_cloud_names, &files), [expected]);
}
