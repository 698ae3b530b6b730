//! Listings, and the manners that every command shares.

use serde_json::json;

use crate::lab::server::{Fault, Response};
use crate::sandbox::{Run, Sandbox};

#[test]
fn the_factorys_offer_is_listed_and_searched() {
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
    sandbox.factory.inject("/overlays/", 1, Fault::Answer(Response::new(200, "null")));
    assert_eq!(sandbox.run("factory overlays --json").succeeds().json()["overlays"], json!([]));
    sandbox.factory.inject("/versions", 1, Fault::Answer(Response::new(200, "<html>")));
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
