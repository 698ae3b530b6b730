//! Local disks and local conversions. The real qemu-img, xz, zstd, gzip and tar read the results.

use serde_json::Value;

use crate::lab::disk::{self, DISK_BYTES, sha256};
use crate::sandbox::{Sandbox, installed, text};

/// Converts an artifact to a raw disk. `driver` is qemu-img's name for the artifact's format.
fn read_back(sandbox: &Sandbox, artifact: &Value, driver: &str) -> Vec<u8> {
    let path = text(&artifact["path"]);
    sandbox.shell(&format!("qemu-img convert -f {driver} -O raw {path} back.raw")).succeeds();
    sandbox.read("back.raw")
}

#[test]
fn a_local_disk_is_recognised_by_its_content() {
    let sandbox = Sandbox::new();
    let raw = disk::raw("local");
    let archive = disk::tar(&[("._disk.raw", b"macOS"), ("./disk.raw", &raw)]);
    for packed in [raw.clone(), disk::xz(&raw), disk::zst(&raw), disk::gz(&raw), disk::gz(&archive)]
    {
        sandbox.write("talos.img", &packed);
        let artifact = &sandbox.build("--from talos.img")[0];
        assert!(sandbox.contents(artifact) == raw);
        assert_eq!(artifact["path"], "out/talos.raw");
        assert_eq!(artifact["source"]["sha256"], sha256(&packed));
        assert_eq!(artifact["installer"], Value::Null);
    }
    assert_eq!(sandbox.build("--from talos.img")[0]["cached"], true);
    assert_eq!(sandbox.factory.count(""), 0);
}

#[test]
fn what_the_usual_tools_pack_is_unpacked() {
    if !installed(&["xz", "zstd", "tar", "qemu-img"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("dense", disk::raw("tools"));
    sandbox.shell("dd if=dense of=disk.raw bs=4096 conv=sparse").succeeds();
    for pack in [
        "xz -0 -T0 <disk.raw >in",
        "xz -T1 --check=sha256 --x86 --lzma2=preset=1 <disk.raw >in",
        "(head -c 99999 disk.raw | xz -0; tail -c +100000 disk.raw | xz -0 -T0) >in",
        "zstd --long=27 <disk.raw >in",
        "tar --sparse -czf in disk.raw",
        "qemu-img convert -c -f raw -O qcow2 disk.raw in",
        "qemu-img convert -f raw -O qcow2 -o compat=0.10 disk.raw q; xz -0 <q >in",
    ] {
        sandbox.shell(pack).succeeds();
        assert!(
            sandbox.contents(&sandbox.build("--from in")[0]) == sandbox.read("dense"),
            "{pack}"
        );
    }
    sandbox.shell("tar --sparse --format=pax -czf in disk.raw").succeeds();
    sandbox.run("build --from in").exits(2).says("--format=gnu");
    sandbox.shell("cat disk.raw | zstd --long=30 >in").succeeds();
    sandbox.run("build --from in").exits(2).says("decoder memory");
}

#[test]
fn what_is_packed_locally_opens_with_the_usual_tools() {
    if !installed(&["xz", "zstd", "tar", "gzip"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("d.raw", disk::raw("pack"));
    sandbox.build("--from d.raw --format raw.xz,raw.zst,raw.gz,tar.gz");
    for unpack in [
        "xz -dc out/d.raw.xz",
        "zstd -dc out/d.raw.zst",
        "gzip -dc out/d.raw.gz",
        "tar -xzOf out/d.tar.gz disk.raw",
    ] {
        sandbox.shell(&format!("{unpack} | cmp - d.raw")).succeeds();
    }
}

#[test]
fn qemu_img_formats_hold_the_disk_and_share_one_download() {
    if !installed(&["qemu-img"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let artifacts = sandbox.build("--platform azure --format vmdk,vhdx,vdi,qcow2 --out nbd:a,b");
    assert_eq!(sandbox.factory.count("GET /image/"), 1);
    for artifact in &artifacts {
        let mut local = artifact.clone();
        local["path"] = format!("./{}", text(&artifact["path"])).into();
        let disk = sandbox.factory.disk(text(&artifact["source"]["url"]));
        assert!(read_back(&sandbox, &local, text(&artifact["format"])) == disk, "{artifact}");
    }
}

#[test]
fn size_grows_a_disk_and_never_shrinks_it() {
    if !installed(&["qemu-img"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.build("--format raw,qcow2,vhd");
    let artifacts = sandbox.build("--format raw,qcow2,vhd --size 21MiB");
    for (artifact, driver) in artifacts.iter().zip(["raw", "qcow2", "vpc"]) {
        let mut expected = sandbox.factory.disk(text(&artifact["source"]["url"]));
        expected.resize(21 << 20, 0);
        assert!(read_back(&sandbox, artifact, driver)[..expected.len()] == expected, "{driver}");
    }
    assert_eq!(sandbox.contents(&artifacts[0]).len(), 21 << 20);
    assert_eq!(sandbox.contents(&artifacts[2]).len(), (21 << 20) + 512, "a fixed VHD");
    sandbox.run("build --size 4MiB").exits(2).says("less than the disk's 8.00 MiB");
    assert_eq!(sandbox.contents(&artifacts[0]).len(), 21 << 20);
}

#[test]
fn a_vhd_is_the_factorys_for_azure_and_is_converted_for_other_platforms() {
    if !installed(&["qemu-img"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let artifacts = sandbox.build("--format vhd --platform azure,metal,gcp,vmware,oracle");
    let [azure, others @ ..] = &artifacts[..] else { panic!("nothing was built") };
    let served = sandbox.factory.asset(text(&azure["source"]["url"]).trim_end_matches(".xz"));
    assert!(sandbox.contents(azure) == served);
    assert_eq!(others.len(), 4);
    for artifact in others {
        let disk = sandbox.factory.disk(text(&artifact["source"]["url"]));
        assert!(read_back(&sandbox, artifact, "vpc")[..DISK_BYTES] == disk, "{artifact}");
        assert_eq!(sandbox.contents(artifact).len(), DISK_BYTES + 512, "a fixed VHD");
    }
}

#[test]
fn a_qcow2_that_reaches_outside_itself_or_is_cut_is_refused() {
    if !installed(&["qemu-img", "gzip"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("private", disk::raw("private"));
    let whole = disk::qcow2(&disk::raw("cut"));
    sandbox.write("cut", &whole[..whole.len() - 200_000]);
    let make = "qemu-img create -f qcow2 -b private -F raw backed; gzip -k backed
                qemu-img create -f qcow2 -o data_file=data external 1M";
    sandbox.shell(make).succeeds();
    sandbox.run("build --from backed").exits(2).says("has a backing file");
    sandbox.run("build --from backed.gz").exits(2).says("has a backing file");
    sandbox.run("build --from external").exits(2).says("has an external data file");
    sandbox.run("build --from cut").exits(1).says("qemu-img failed").says("end of the file");
    sandbox.write("cut", &whole[..whole.len() - 100]);
    sandbox.run("build --from cut").exits(2).says("ends too early");
    assert!(sandbox.outputs().is_empty());
}

#[test]
fn an_xz_dictionary_may_be_as_large_as_the_limit() {
    let (sandbox, raw) = (Sandbox::new(), disk::raw("dictionary"));
    let mut packed = liblzma::encode_all(&raw[..], 0).unwrap();
    let mut build_with = |dictionary: u8| {
        packed[16] = dictionary;
        let checksum = crc32fast::hash(&packed[12..20]).to_le_bytes();
        packed[20..24].copy_from_slice(&checksum);
        sandbox.write("in.xz", &packed);
        sandbox.run("build --from in.xz")
    };
    // The xz block header encodes the dictionary size: 30 means 128 MiB, and 31 means 192 MiB.
    build_with(30).succeeds();
    assert!(sandbox.read("out/in.raw") == raw);
    build_with(31).exits(2).says("limit of 128 MiB");
}

#[test]
fn what_is_not_a_whole_disk_is_refused() {
    let sandbox = Sandbox::new();
    let raw = disk::raw("bad");
    let (xz, zst, gz) = (disk::xz(&raw), disk::zst(&raw), disk::gz(&raw));
    let archive = disk::tar(&[("disk.raw", &raw)]);
    let mut huge = disk::qcow2(&raw);
    huge[26] = 1;
    for (contents, cause) in [
        (xz[..xz.len() - 1].to_vec(), "damaged"),
        (zst[..zst.len() - 1].to_vec(), "damaged"),
        (gz[..gz.len() - 1].to_vec(), "damaged"),
        ([&xz[..], b"junk after the end"].concat(), "damaged"),
        ([&zst[..], b"junk after the end"].concat(), "damaged"),
        ([&gz[..], b"junk after the end"].concat(), "damaged"),
        (disk::gz(&archive[..DISK_BYTES / 2]), "damaged"),
        (disk::gz(&disk::tar(&[("a", b"1"), ("b", b"2")])), "several files"),
        (disk::gz(&xz), "compressed twice"),
        (archive, "a tar archive"),
        (b"KDMV....".to_vec(), "a VMDK file"),
        (b"<html>Not found".to_vec(), "a web page"),
        ([&raw[..], b"conectix", &[0; 504]].concat(), "a VHD file"),
        (
            [&[0; 512][..], b"EFI PART", &[0; 24], &[9], &[0; 479]].concat(),
            "shorter than its partition",
        ),
        (huge, "limit of 256 GiB"),
        (Vec::new(), "empty"),
    ] {
        sandbox.write("in", contents);
        sandbox.run("build --from in").exits(2).says(cause);
        assert!(sandbox.outputs().is_empty());
    }
    sandbox.run("build --from gone").exits(2).says("cannot read gone");
    sandbox.write("d.raw", &raw);
    sandbox.run("build --from d.raw --out .").exits(2).says("would replace d.raw");
}
