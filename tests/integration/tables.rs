//! Every table fits the terminal's width, and no word of it is cut off.

use serde_json::json;

use crate::clouds::CloudFixture;
use crate::lab::server::{Fault, Response};
use crate::sandbox::{Run, Sandbox};

fn printed(sandbox: &Sandbox, arguments: &str, columns: &str) -> String {
    let mut command = sandbox.command(arguments);
    Run::from(command.env("COLUMNS", columns).output().unwrap()).succeeds().stdout
}

#[test]
fn every_table_fits_and_keeps_every_word() {
    let fixture = CloudFixture::on_proxmox(
        "control-planes: {role: controlplane, count: {pve1: 1}, ipRange: NET.10-NET.19}\n\
         workers-with-a-long-name: {count: {pve1: 1, pve2: 1}, ipRange: NET.20-NET.29}",
    );
    let check = |arguments: &str| {
        let whole = printed(&fixture, arguments, "");
        for columns in [80, 60] {
            let fitted = printed(&fixture, arguments, &columns.to_string());
            // An id that is wider than the screen has a line to itself.
            let fits = |line: &str| line.chars().count() <= columns || line.contains(" ID local:");
            let mut rows = fitted.lines().filter(|line| !line.starts_with("warning:"));
            assert!(rows.all(fits), "{arguments}:\n{fitted}");
            let words = Vec::from_iter(fitted.split_whitespace());
            let mut needed = whole.split_whitespace().filter(|word| *word != "-");
            assert!(needed.all(|word| words.contains(&word)), "{whole}\n{fitted}");
        }
    };
    check("plan");
    fixture.up();
    for command in ["status", "render", "publish", "images list", "images prune --keep 0 --dry-run"]
    {
        check(command);
    }
}

#[test]
fn columns_are_counted_as_a_terminal_shows_them_and_prose_is_wrapped() {
    let sandbox = Sandbox::new();
    let extension = |name, description| json!({"name": name, "ref": "r:1.0", "digest": "d", "description": description});
    let offer = json!([
        extension("显卡/驱动", "显卡的 驱动程序 和固件 适用于 所有的 新旧型号 以及 其他设备"),
        extension("cafe\u{301}", "Run `talosimg build --extension cafe` to get it"),
    ]);
    sandbox.factory.inject("/extensions/", usize::MAX, Fault::Reply(Response::json(200, &offer)));
    let beside = "\
显卡/驱动  1.0  显卡的 驱动程序 和固件 适用于 所有的
                新旧型号 以及 其他设备
cafe\u{301}       1.0  Run `talosimg build --extension cafe`
                to get it
";
    assert_eq!(printed(&sandbox, "factory extensions", "54"), beside);
    let below = "\
cafe\u{301}  1.0
  Run
  `talosimg build --extension cafe`
  to get it
";
    assert_eq!(printed(&sandbox, "factory extensions cafe", "36"), below);
}
