//! The install script, the GitHub action and `cargo binstall`'s metadata, against a release on loopback.

use serde_json::Value;

use crate::lab::server::{Response, Server};
use crate::sandbox::{Sandbox, installed};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const TAG: &str = concat!("v", env!("CARGO_PKG_VERSION"));
const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

fn read_yaml(name: &str) -> Value {
    yaml_serde::from_str(&std::fs::read_to_string(format!("{ROOT}/{name}")).unwrap()).unwrap()
}

/// Makes a release with the workflow's scripts, and serves it as GitHub would.
fn release() -> Option<(Sandbox, Server)> {
    let sandbox = installed(&["curl"]).then(Sandbox::new)?;
    let folder = sandbox.path("release");
    let server = Server::start(move |request| {
        let name = request.path.strip_prefix(&format!("/owner/talosimg/releases/download/{TAG}/"));
        name.and_then(|name| std::fs::read(folder.join(name)).ok())
            .map_or(Response::new(404, ""), |file| Response::new(200, file))
    });
    // The release gets a wrapper, because a debug binary takes long to compress.
    let script = format!(
        "mkdir release; cd release; printf '#!/bin/sh\\nexec %s \"$@\"\\n' \"$0\" >talosimg; chmod +x talosimg
         '{ROOT}/release/pack' ./talosimg talosimg-{TAG}-linux-{ARCH}
         '{ROOT}/release/finish' {TAG} {}/owner/talosimg/releases/download",
        server.url()
    );
    sandbox.shell(&script).succeeds();
    Some((sandbox, server))
}

#[test]
fn the_script_installs_only_an_archive_with_the_right_digest() {
    let Some((sandbox, server)) = release() else { return };
    let install = |variables: &str| {
        sandbox.shell(&format!(
            "curl -fsS {}/owner/talosimg/releases/download/{TAG}/install.sh | {variables} sh",
            server.url()
        ))
    };
    install("TALOSIMG_SHA256=00").exits(1).says("nothing was installed");
    install("TALOSIMG_VERSION=v9.9.9").exits(1).says("check that the release v9.9.9 exists");
    install("TALOSIMG_VERSION=v1/../x").exits(1).says("is not the tag");
    assert!(!sandbox.path(".local").exists());
    install("").succeeds();
    assert_eq!(
        sandbox.shell(".local/bin/talosimg --version").succeeds().stdout,
        format!("talosimg {}\n", &TAG[1..])
    );

    sandbox.shell("echo >>$(echo release/*.tar.gz); echo old >.local/bin/talosimg").succeeds();
    install("").exits(1).says("has the digest");
    assert_eq!(sandbox.text(".local/bin/talosimg"), "old\n");
}

#[test]
fn the_actions_step_puts_the_tags_binary_on_the_path() {
    let Some((mut sandbox, server)) = release() else { return };
    let step = read_yaml("action.yml")["runs"]["steps"][0].clone();
    for (name, expression) in step["env"].as_object().unwrap() {
        let value = match expression.as_str().unwrap() {
            "${{ github.action_ref }}" => TAG,
            "${{ github.action_repository }}" => "owner/talosimg",
            _ => "",
        };
        sandbox.set_env(name, value);
    }
    let home = sandbox.path("").display().to_string();
    for (name, value) in [
        ("GITHUB_SERVER_URL", &*server.url()),
        ("GITHUB_ACTION_PATH", ROOT),
        ("RUNNER_TEMP", &home),
        ("GITHUB_PATH", "path"),
    ] {
        sandbox.set_env(name, value);
    }
    sandbox.write("step", step["run"].as_str().unwrap());
    sandbox.shell("TALOSIMG_SHA256=00 bash -eo pipefail step").exits(1);
    assert!(!sandbox.path("path").exists());
    sandbox.shell("bash -eo pipefail step && \"$(cat path)/talosimg\" --version").succeeds();
}

#[test]
fn binstall_names_each_archive_that_the_release_builds() {
    let manifest: Value =
        toml::from_str(&std::fs::read_to_string(format!("{ROOT}/Cargo.toml")).unwrap()).unwrap();
    let workflow = read_yaml(".github/workflows/release.yml");
    for build in workflow["jobs"]["build"]["strategy"]["matrix"]["include"].as_array().unwrap() {
        let own = &manifest["package"]["metadata"]["binstall"]["overrides"]
            [build["target"].as_str().unwrap()];
        let package = format!("talosimg-v{{ version }}-{}", build["name"].as_str().unwrap());
        assert_eq!(
            own["pkg-url"],
            format!("{{ repo }}/releases/download/v{{ version }}/{package}.tar.gz")
        );
        assert_eq!(own["bin-dir"], format!("{package}/talosimg"));
    }
}
