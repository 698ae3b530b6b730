//! talosimg caches a download and pins it in the lock only if the file has the structure that its
//! format requires.

use std::path::PathBuf;

use serde_json::json;

use crate::lab::disk::{self, sha256};
use crate::lab::images;
use crate::sandbox::{EMPTY_ID, Sandbox, installed, skip, text};

const PAGE: &[u8] = "\u{FEFF}<html>Accès refusé</html>".as_bytes();
/// Each kind of download, and the flags that fetch it.
const KINDS: [(&str, &str); 12] = [
    ("metal-amd64.iso", "--format iso"),
    ("kernel-amd64", "--format pxe"),
    ("initramfs-amd64.xz", "--format pxe"),
    ("cmdline-metal-amd64", "--format pxe"),
    ("metal-amd64-uki.efi", "--format uki"),
    ("metal-amd64.ova", "--format ova"),
    ("metal-installer-amd64.tar", "--format installer"),
    ("metal-amd64.raw.xz", "--format raw"),
    ("metal-amd64.raw.zst", "--format raw.zst"),
    ("metal-amd64.raw.gz", "--format raw.gz"),
    ("metal-amd64.qcow2.xz", "--format qcow2"),
    ("azure-amd64.vhd.xz", "--platform azure"),
];

fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("talosimg.yaml", "version: 1\ntalos: v1.12.6\n");
    sandbox
}

fn path(file: &str) -> String {
    format!("/image/{EMPTY_ID}/v1.12.6/{file}")
}

fn valid_file(file: &str) -> Vec<u8> {
    project().factory.asset(&path(file))
}

/// Asserts that `build` refuses each damaged file, and neither caches nor pins it. The cases run in
/// parallel, because each spends its time waiting between retries.
fn assert_refused(
    cases: impl IntoIterator<Item = (&'static str, &'static str, Vec<u8>, &'static str)>,
) {
    std::thread::scope(|scope| {
        for (file, flags, bytes, cause) in cases {
            scope.spawn(move || {
                let (sandbox, digest) = (project(), sha256(&bytes));
                sandbox.factory.state().files.insert(file.into(), bytes);
                let build = format!("build {flags}");
                sandbox.run(&build).exits(1).says(&format!("{file} is damaged: {cause}"));
                let lock = std::fs::read_to_string(sandbox.path("talosimg.lock"));
                assert!(!lock.is_ok_and(|lock| lock.contains(&digest)), "{file}");
                assert!(!sandbox.blobs().contains(&digest), "{file}");
                sandbox.factory.state().files.clear();
                sandbox.run(&build).succeeds();
            });
        }
    });
}

#[test]
fn a_web_page_or_text_is_refused_as_any_kind_of_download() {
    for page in [PAGE.to_vec(), b"Access denied by policy.\n".repeat(8192)] {
        assert_refused(KINDS.map(|(file, flags)| (file, flags, page.clone(), "it is not")));
    }
}

#[test]
fn a_file_that_is_cut_or_of_another_kind_is_refused() {
    let cut = |file, flags, cause| {
        let whole = valid_file(file);
        (file, flags, whole[..whole.len() * 9 / 10].to_vec(), cause)
    };
    let (raw, early) = (disk::raw("other"), "it ends too early");
    let mut partitioned = raw.clone();
    partitioned[512..520].copy_from_slice(b"EFI PART");
    partitioned[544..552].copy_from_slice(&(raw.len() as u64 / 512).to_le_bytes());
    let (uki, kernel) = ("metal-amd64-uki.efi", "kernel-amd64");
    assert_refused([
        cut("metal-amd64.iso", "--format iso", early),
        cut(kernel, "--format pxe", early),
        cut("kernel-arm64", "--format pxe --arch arm64", early),
        cut("initramfs-amd64.xz", "--format pxe", early),
        cut(uki, "--format uki", early),
        cut("metal-amd64.ova", "--format ova", "the archive ends inside a file"),
        cut("metal-installer-amd64.tar", "--format installer", "the archive ends inside a file"),
        (kernel, "--format pxe", valid_file("kernel-arm64"), "it is not a Linux kernel for amd64"),
        (uki, "--format uki", valid_file("metal-arm64-uki.efi"), "it is not a UKI for amd64"),
        (uki, "--format uki", valid_file(kernel), "it is not a UKI"),
        ("initramfs-amd64.xz", "--format pxe", disk::gz(PAGE), "it is not an initramfs"),
        (
            "metal-amd64.ova",
            "--format ova",
            valid_file("metal-installer-amd64.tar"),
            "it is not an OVA",
        ),
        (
            "metal-installer-amd64.tar",
            "--format installer",
            images::ova(&raw),
            "it is not a container",
        ),
        ("metal-amd64.raw.gz", "--format raw.gz", disk::gz(PAGE), "it does not hold a raw disk"),
        ("metal-amd64.raw.xz", "--format raw.xz", disk::xz(&partitioned), "its disk is shorter"),
        ("metal-amd64.qcow2.xz", "--format qcow2", disk::xz(&raw), "it does not hold a qcow2"),
        ("azure-amd64.vhd.xz", "--platform azure", disk::xz(&raw), "it does not hold a vhd"),
    ]);
}

#[test]
fn one_changed_bit_is_caught_wherever_a_file_carries_a_digest() {
    let flipped = |file, flags, cause| {
        let mut bytes = valid_file(file);
        bytes[30_000] ^= 1;
        (file, flags, bytes, cause)
    };
    assert_refused([
        flipped("metal-amd64.ova", "--format ova", "its disk.vmdk does not match its digest"),
        flipped("metal-installer-amd64.tar", "--format installer", "its "),
        flipped("initramfs-amd64.xz", "--format pxe", "Restored data doesn't match checksum"),
        flipped("metal-amd64-secureboot-uki.efi", "--format uki --secureboot", "it does not match"),
    ]);
}

#[test]
fn the_files_of_old_and_new_talos_pass_on_both_architectures() {
    let sandbox = Sandbox::new();
    for version in ["v1.6.7", "v1.12.6"] {
        let flags = format!("--talos {version} --arch amd64,arm64");
        assert_eq!(sandbox.build(&format!("{flags} --format iso,pxe,uki,ova,installer")).len(), 14);
        assert_eq!(sandbox.build(&format!("{flags} --format uki --secureboot")).len(), 2);
    }
}

/// Debian's kernels are signed, so they also test the check of the Authenticode digest.
#[test]
fn real_kernels_and_an_iso_of_xorrisos_pass_unless_they_are_changed() {
    let Some(assets) = std::env::var_os("TALOSIMG_TEST_NETBOOT").map(PathBuf::from) else {
        return skip("the netboot lab's files, which tests/run makes");
    };
    if !installed(&["xorrisofs"]) {
        return;
    }
    let sandbox = project();
    sandbox.write("efi.img", disk::random_bytes("efi", 1 << 20));
    sandbox.write("root/boot/vmlinuz", disk::random_bytes("vmlinuz", 100_000));
    let make_iso_like_talos = "xorrisofs -e --interval:appended_partition_2:all:: -append_partition 2 0xef \
        efi.img -partition_cyl_align all -partition_offset 16 -no-emul-boot -iso-level 3 -o made root";
    sandbox.shell(make_iso_like_talos).succeeds();
    let (iso, real) = (sandbox.read("made"), |name| std::fs::read(assets.join(name)).unwrap());
    let mut kernel = real("vmlinuz-amd64");
    let files = [
        ("metal-amd64.iso", iso.clone()),
        ("kernel-amd64", kernel.clone()),
        ("kernel-arm64", real("vmlinuz-arm64")),
        ("initramfs-amd64.xz", real("initramfs-amd64")),
    ];
    sandbox.factory.state().files.extend(files.map(|(name, bytes)| (name.into(), bytes)));
    assert_eq!(sandbox.build("--arch amd64,arm64 --format iso,pxe").len(), 8);
    kernel[1 << 20] ^= 1;
    assert_refused([
        ("kernel-amd64", "--format pxe", kernel, "it does not match the digest in its signature"),
        ("metal-amd64.iso", "--format iso", iso[..iso.len() / 2].to_vec(), "it ends too early"),
    ]);
}

/// Sets up the lock, the cache and `out/` as an older talosimg left them after it had accepted a
/// web page as a download.
fn with_a_pinned_web_page(flags: &str, page: &[u8]) -> Sandbox {
    let (sandbox, mut lock) = (project(), String::new());
    let put = |folder: &str, name: String, bytes: &[u8]| {
        std::fs::write(sandbox.cache().join("v1").join(folder).join(name), bytes).unwrap();
    };
    for artifact in sandbox.build(flags) {
        let (source, output) = (&artifact["source"], sandbox.path(text(&artifact["path"])));
        let content = json!({"sha256": sha256(page), "size": page.len()});
        let url = text(&source["url"]);
        std::fs::remove_file(sandbox.cache().join("v1/blobs").join(text(&source["sha256"])))
            .unwrap();
        put("blobs", sha256(page), page);
        let record =
            json!({"url": url, "sha256": sha256(page), "size": page.len(), "secret": false});
        put("downloads", format!("{}.json", sha256(url)), record.to_string().as_bytes());

        std::fs::write(&output, page).unwrap();
        let output = output.canonicalize().unwrap().display().to_string();
        let state = sandbox.shell(&format!("stat --printf '%i %s %.9Z' '{output}'")).stdout;
        let (seconds, nanoseconds) = state.split_once('.').unwrap();
        let stamp = json!({
            "output": output,
            "state": format!("{seconds}.{}", nanoseconds.parse::<u32>().unwrap()),
            "recipe": format!("1 {url} {} Copy", text(&artifact["format"])),
            "url": url,
            "content": content,
        });
        put("outputs", format!("{}.json", sha256(&output)), stamp.to_string().as_bytes());
        lock += &format!("  {}: {content}\n", url.split_once("/image/").unwrap().1);
    }
    let head = sandbox.text("talosimg.lock").split_once("downloads:").unwrap().0.to_owned();
    sandbox.write("talosimg.lock", format!("{head}downloads:\n{lock}"));
    sandbox
}

#[test]
#[cfg(target_os = "linux")]
fn a_pinned_web_page_is_replaced_by_the_real_file() {
    let long_page = PAGE.repeat(5000);
    for (flags, page, has_cache) in [
        ("--format iso", PAGE, true),
        ("--format pxe", PAGE, false),
        ("--format uki", &long_page, true),
        ("--format pxe", &long_page, true),
    ] {
        let sandbox = with_a_pinned_web_page(flags, page);
        if !has_cache {
            sandbox.delete_cache();
        }
        let before = sandbox.text("talosimg.lock");
        let locked = sandbox.run(&format!("build {flags} --locked"));
        locked.exits(2).says("something other than").says("without --locked");
        assert_eq!(sandbox.text("talosimg.lock"), before);

        let run = sandbox.run(&format!("build {flags} --json")).succeeds();
        for artifact in run.says("something other than").json()["artifacts"].as_array().unwrap() {
            let served = sandbox.factory.asset(text(&artifact["source"]["url"]));
            assert!(sandbox.contents(artifact) == served, "{artifact}");
        }
        assert!(!sandbox.text("talosimg.lock").contains(&sha256(page)));
        sandbox.run(&format!("build {flags} --locked --offline")).succeeds().never_says("warning");
    }
}
