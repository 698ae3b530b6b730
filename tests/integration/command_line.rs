//! The Factory listings, and behaviour that all commands share.

use serde_json::json;

use crate::lab::server::{Fault, Response};
use crate::sandbox::{Run, Sandbox, text};

#[test]
fn the_factorys_catalogue_is_listed_and_searched() {
    let sandbox = Sandbox::new();
    let commands = [
        "factory versions",
        "factory versions 1.12",
        "factory extensions INTEL",
        "factory extensions intel --talos 1.8",
        "factory extensions nvidia",
        "factory overlays",
        "factory overlays rockchip --json",
    ];
    insta::assert_snapshot!(commands.map(|command| sandbox.transcript(command)).join("\n"));
}

#[test]
fn a_null_listing_is_empty_and_another_server_is_noticed() {
    let sandbox = Sandbox::new();
    sandbox.factory.inject("/overlays/", 1, Fault::Reply(Response::new(200, "null")));
    assert_eq!(sandbox.run("factory overlays --json").succeeds().json()["overlays"], json!([]));
    sandbox.factory.inject("/versions", 1, Fault::Reply(Response::new(200, "<html>")));
    sandbox.run("factory versions").exits(1).says("names an Image Factory");
}

#[test]
fn quiet_prints_only_the_result_and_verbose_each_request() {
    let sandbox = Sandbox::new();
    let quiet = sandbox.run("build -q --format iso").succeeds();
    assert!(quiet.stderr.is_empty() && quiet.stdout.starts_with("out/"), "{quiet:?}");
    sandbox
        .run("-v build --format uki")
        .succeeds()
        .says("/schematics: 201 Created")
        .never_says("\x1B");
}

#[test]
fn closed_pipes_do_not_stop_a_build() {
    let sandbox = Sandbox::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = sandbox.command("build");
    Run::from(command.stdout(writer.try_clone().unwrap()).stderr(writer).output().unwrap())
        .succeeds();
    assert_eq!(sandbox.outputs().len(), 1);
}

#[test]
fn completions_know_the_flags() {
    assert!(Sandbox::new().run("completions bash").succeeds().stdout.contains("--kernel-arg"));
}

#[test]
fn escape_codes_from_files_servers_and_arguments_are_spelled_out() {
    const NAME: &str = "a\x1B[2J\r\u{9B}\u{202E}b";
    const SHOWN: &str = r"a\u001b[2J\u000d\u009b\u202eb";
    let sandbox = Sandbox::new();
    let overlays =
        Response::json(200, &json!([{"name": NAME, "image": "i", "ref": "r", "digest": "d"}]));
    sandbox.factory.inject("/overlays/", usize::MAX, Fault::Reply(overlays));
    sandbox.write("key.yaml", format!("\"{SHOWN}\": 1\n"));
    sandbox.write(NAME, crate::lab::disk::random_bytes("odd", 1000));
    for arguments in [
        &["schematic", "key.yaml"][..],
        &["schematic", "-v", "--schematic", &format!("{NAME}.yaml")],
        &["build", "--from", NAME],
        &["factory", "overlays"],
        &["build", "--arch", NAME],
    ] {
        let run = Run::from(sandbox.command("").args(arguments).output().unwrap());
        let printed = run.stdout + &run.stderr;
        assert!(!printed.contains(['\x1B', '\r', '\u{9B}', '\u{202E}']), "{printed:?}");
        assert!(
            printed.contains(if arguments.contains(&"--arch") { r"\u202eb" } else { SHOWN }),
            "{printed}"
        );
    }
    let listed = sandbox.run("factory overlays --json").succeeds().never_says("\u{9B}").json();
    assert_eq!(listed["overlays"][0]["name"], NAME);
}

/// `Run::json` fails unless stdout is exactly one JSON document.
#[test]
fn under_json_every_failure_prints_one_document() {
    let sandbox = Sandbox::new();
    let refused = |arguments: &str, cause: &str| {
        let run = sandbox.run(&format!("--json {arguments}")).exits(2).says(cause);
        let document = run.json();
        assert!(text(&document["error"]).contains(cause), "{arguments}: {document}");
        assert_eq!(document["exitCode"], 2);
        assert_eq!(document["event"] == "error", arguments.starts_with("serve"), "{arguments}");
        document["problems"][0].clone()
    };
    refused("publish --to hetzner", "there is no Hetzner token");
    refused("cache import gone", "cannot read gone");
    refused("schematic gone.yaml", "gone.yaml");
    refused("", "requires a subcommand");
    refused("build --arch sparc", "sparc");
    refused("serve --http-port many", "many");
    assert_eq!(refused("biuld", "biuld")["hint"], "a similar subcommand exists: 'build'");

    sandbox.write("talosimg.yaml", "version: 1\ntaloss: v1.12.6\n");
    let commands = "build,publish,images list,images prune --keep 1,factory versions,cache export b,\
                    cache prune,render,serve,plan,up,upgrade,down,status";
    for command in commands.split(',') {
        let problem = refused(command, "taloss");
        assert_eq!(
            [&problem["file"], &problem["line"], &problem["column"]],
            [&json!("talosimg.yaml"), &json!(2), &json!(1)]
        );
    }

    sandbox.write("talosimg.yaml", "version: 1\ntalos: v1.12.6\n");
    sandbox.factory.inject("arm64", 1, Fault::Reply(Response::new(403, "no")));
    let partial = sandbox.run("build --json --arch amd64,arm64").exits(1).json();
    assert_eq!(partial["artifacts"].as_array().unwrap().len(), 1);
    sandbox.factory.inject("/versions", 1, Fault::Reply(Response::new(200, "<html>")));
    assert_eq!(sandbox.run("factory versions --json").exits(1).json()["exitCode"], 1);
}
