//! The checks for common mistakes in a Talos config. Each table also has correct inputs, which must
//! give no message.

mod documents;
mod kubernetes;
mod machine;
mod network;
mod subnets;

use serde_json::Value;

use self::Expected::{Refused, Silent, Warned};
use crate::sandbox::Sandbox;

/// `p.yaml` patches every node, and `cp.yaml` patches the control planes.
const PROJECT: &str = "version: 1
talos: v1.12.6
images: {node: {extensions: []}}
targets: {booted: {type: existing}}
cluster:
  name: lab
  network: {}
  patches: [p.yaml, later.yaml]
  pools:
    cp:
      role: controlplane
      installDisk: /dev/sda
      patches: [cp.yaml]
      nodes:
        cp-1: {address: 192.0.2.11}
    web:
      installDisk: /dev/sda
      nodes:
        web-1: {address: 192.0.2.21}
";
const NO_CHANGE: &str = "debug: false\n";

type Edit<'a> = (&'a str, &'a str);

const STATIC_IPV4: [Edit; 2] =
    [("network: {}", "network: {nodes: 192.0.2.0/24, gateway: 192.0.2.1}"), ("address:", "ip:")];
const STATIC_IPV6: [Edit; 3] = [
    ("network: {}", "network: {nodes: '2001:db8::/64', gateway: 'fe80::1', dns: '2001:db8::53'}"),
    ("address: 192.0.2.11", "ip: '2001:db8::11'"),
    ("address: 192.0.2.21", "ip: '2001:db8::21'"),
];
const ON_PROXMOX: [Edit; 4] = [
    (
        "type: existing",
        "type: proxmox, url: 'https://pve.invalid:8006', storage: local, region: lab",
    ),
    STATIC_IPV4[0],
    STATIC_IPV4[1],
    ("{ip:", "{host: pve1, ip:"),
];

/// The message that `render` must print. The first field is the start of its position, such as
/// `p.yaml:3`. The second is a phrase that it must contain.
#[derive(Clone, Copy, Debug)]
enum Expected<'a> {
    Silent,
    Warned(&'a str, &'a str),
    Refused(&'a str, &'a str),
}

struct RenderFixture(Sandbox);

impl RenderFixture {
    fn new() -> Option<Self> {
        let sandbox = Sandbox::with_talosctl()?;
        sandbox.write("later.yaml", NO_CHANGE);
        sandbox.write("cp.yaml", NO_CHANGE);
        Some(Self(sandbox))
    }

    /// Applies the edits, writes the patch and renders. Asserts that `render` prints only the
    /// expected message.
    #[track_caller]
    fn check(&self, edits: &[Edit], patch: &str, expected: Expected) -> &Self {
        let project = edits.iter().fold(PROJECT.to_owned(), |text, (from, to)| {
            assert!(text.contains(from), "{from}");
            text.replace(from, to)
        });
        std::fs::remove_file(self.0.path("talosimg.lock")).ok();
        self.0.write("talosimg.yaml", &project);
        self.0.write("p.yaml", if patch.is_empty() { NO_CHANGE } else { patch });
        let run = self.0.run("render");
        let is_message = |line: &&str| line.starts_with("warning: ") || line.starts_with("error: ");
        let messages: Vec<&str> = run.stderr.lines().filter(is_message).collect();
        let is_only = |label: &str, place: &str, phrase: &str| {
            matches!(messages[..], [only] if only.starts_with(&format!("{label}: {place}:")))
                && run.stderr.contains(phrase)
        };
        let is_right = match expected {
            Silent => run.code == 0 && messages.is_empty(),
            Warned(place, phrase) => run.code == 0 && is_only("warning", place, phrase),
            Refused(place, phrase) => run.code == 2 && is_only("error", place, phrase),
        };
        assert!(is_right, "expected {expected:?} for {edits:?} and\n{patch}\ngot {}", run.stderr);
        self
    }

    /// Validates the control plane's config with talosctl, and returns its documents.
    #[track_caller]
    fn config(&self) -> Value {
        self.0.shell("talosctl validate -m metal -c out/cp-1.yaml").succeeds();
        self.0.parsed(&["out/cp-1.yaml"]).remove(0)
    }
}

fn document(kind: &str, fields: &str) -> String {
    format!("---\n{{apiVersion: v1alpha1, kind: {kind}, {fields}}}\n")
}

#[test]
fn a_finding_is_traced_to_its_line_in_any_form_of_patch() {
    let Some(fixture) = RenderFixture::new() else { return };
    let nested = "patches:\n    - |\n      debug: false\n      ---\n      - op: add\n        path: /machine/type\n        value: init";
    for (edit, patch, place) in [
        (None, "machine:\n  env: {A: b}\n  type: init", "p.yaml:3"),
        (None, "{\"machine\":\n{\"type\": \"init\"}}", "p.yaml:2"),
        (
            None,
            "- {op: add, path: /debug, value: true}\n- {op: replace, path: /machine/type, value: init}",
            "p.yaml:2",
        ),
        (
            None,
            "apiVersion: v1alpha1\nkind: TimeSyncConfig\n---\nmachine: {type: init}",
            "p.yaml:4",
        ),
        (
            Some(("patches: [cp.yaml]", "patches: [{machine: {type: init}}]")),
            "machine: {type: worker}",
            "talosimg.yaml:13",
        ),
        (
            Some(("web-1: {", "web-1: {patches: [\"machine:\\n  type: init\"], ")),
            "",
            "talosimg.yaml:19",
        ),
        (Some(("patches: [p.yaml, later.yaml]", nested)), "", "talosimg.yaml:13"),
    ] {
        fixture.check(edit.as_slice(), patch, Refused(place, "bootstraps a cluster"));
    }
}

#[test]
fn a_later_patch_may_put_a_mistake_right() {
    let Some(fixture) = RenderFixture::new() else { return };
    fixture.0.write("later.yaml", "[{op: add, path: /machine/files/0/op, value: create}]");
    fixture.check(&[], "machine: {files: [{path: /var/a, content: b}]}", Silent);
}

#[test]
fn a_shared_patchs_mistake_is_printed_once_with_the_nodes_names() {
    let Some(fixture) = RenderFixture::new() else { return };
    let many = [(
        "        web-1: {address: 192.0.2.21}\n",
        "        web-1: {address: 192.0.2.21}\n        web-2: {address: 192.0.2.22}\n",
    )];
    for (patch, expected) in [
        ("machine:\n  sysctl: {a: b}", Refused("p.yaml:2", ": cp-1, web-1, web-2: unknown key")),
        ("machine: {type: init}", Refused("p.yaml:1", ": cp-1, web-1, web-2: a node of type")),
        (
            "machine: {nodeTaints: {a: ':NoSchedule'}}",
            Warned("p.yaml:1", ": web-1, web-2: Kubernetes"),
        ),
    ] {
        fixture.check(&many, patch, expected);
    }
}

#[test]
fn the_starters_are_silent() {
    for starter in ["existing", "metal", "proxmox", "hetzner"] {
        let Some(sandbox) = Sandbox::with_talosctl() else { return };
        std::fs::remove_file(sandbox.path("talosimg.yaml")).unwrap();
        sandbox.run(&format!("init --for {starter}")).succeeds();
        sandbox.run("render").succeeds().never_says("warning: talosimg.yaml");
    }
}
