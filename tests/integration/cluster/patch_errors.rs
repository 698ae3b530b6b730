//! Patches that cannot be read or applied.

use crate::sandbox::Sandbox;

fn with_patch_file() -> Option<Sandbox> {
    Sandbox::with_talosctl().inspect(|sandbox| sandbox.write_cluster("  patches: [p.yaml]\n"))
}

#[test]
fn an_error_in_a_block_of_text_has_its_place_in_the_project_file() {
    let Some(sandbox) = Sandbox::with_talosctl() else { return };
    for (line, message) in [
        ("sysctl: {a: b}", "error: talosimg.yaml:11:9: cp-1, web-1: unknown key"),
        ("env: {C: d}", "error: talosimg.yaml:11:9: the key `env` appears twice"),
        ("token: a: b", "error: talosimg.yaml:11:17: invalid YAML"),
    ] {
        sandbox.write_cluster(&format!(
            "  patches:\n    - |\n      machine:\n\n        env: {{A: b}}\n        {line}\n"
        ));
        sandbox.run("render").exits(2).says(message);
    }
}

#[test]
fn a_space_that_yaml_reads_as_a_letter_is_refused() {
    let Some(sandbox) = with_patch_file() else { return };
    for line in ["    a~: b", "    a:~b", "    ~~a: b", "    a: b~", "    a: b~# c", "    {a:~b}"] {
        sandbox.write("p.yaml", format!("machine:\n  env:\n{}\n", line.replace('~', "\u{A0}")));
        sandbox.run("render").exits(2).says("p.yaml:3:").says("a no-break space (U+00A0)");
    }
    sandbox.write("p.yaml", "machine: {env: {A: '\u{A0}', B: 10\u{A0}km}} # a:\u{A0}b\n");
    sandbox.run("render").succeeds();
    let config = &sandbox.parsed(&["out/cp-1.yaml"])[0][0];
    assert_eq!(config["machine"]["env"], serde_json::json!({"A": "\u{A0}", "B": "10\u{A0}km"}));
}

#[test]
fn a_patch_past_a_limit_is_refused() {
    let Some(sandbox) = with_patch_file() else { return };
    let repeat = |count, line: &str| {
        (0..count).map(|n| line.replace('#', &format!("{n}"))).collect::<String>()
    };
    sandbox.edit_project("  name: lab\n", "  name: lab\n  allowUnknownKeys: true\n");
    let wrap = "- {op: add, path: /a, value: {}}\n- {op: move, from: /cluster, path: /a/b}\n- {op: move, from: /a, path: /cluster}\n";
    for (patch, phrase) in [
        (repeat(12, "- {op: copy, from: /machine, path: /machine/k#}\n"), "the limit of 4 MiB"),
        (repeat(70, wrap), "the limit of 64 levels"),
        (repeat(10_001, "- {op: add, path: /debug, value: true}\n"), "the limit of 10000"),
        (
            repeat(1001, "---\n{apiVersion: v1alpha1, kind: KmsgLogConfig, name: n#}\n"),
            "the limit of 1000",
        ),
    ] {
        sandbox.write("p.yaml", patch);
        sandbox.run("render").exits(2).says("p.yaml:").says(phrase);
    }
    // The limit is for all of a node's patches together.
    sandbox.write("p.yaml", "- {op: copy, from: /machine, path: /machine/certSANs/-}");
    sandbox.edit_project("[p.yaml]", &format!("[{}]", "p.yaml, ".repeat(12)));
    sandbox.run("render").exits(2).says("the limit of 4 MiB");
}

#[test]
fn a_patch_with_many_keys_is_merged_whole() {
    let Some(sandbox) = with_patch_file() else { return };
    let keys = |value| (0..40_000).map(|n| format!("    k{n}: {value}\n")).collect::<String>();
    sandbox.write("p.yaml", format!("machine:\n  sysctls:\n{}", keys("first")));
    sandbox.write("q.yaml", format!("machine:\n  sysctls:\n{}", keys("second")));
    sandbox.edit_project("[p.yaml]", "[p.yaml, q.yaml]");
    sandbox.run("render").succeeds();
    let config = sandbox.text("out/web-1.yaml");
    assert_eq!([": first\n", ": second\n"].map(|value| config.matches(value).count()), [0, 40_000]);
}
