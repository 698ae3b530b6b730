//! Property tests, with fixed seeds, of the parsers and lookups that anyone on the LAN can reach.

use std::sync::Arc;
use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use tokio::sync::mpsc;

use super::content::Content;
use super::dhcp::answer;
use super::dhcp::packet::Request;
use super::http::request::{self, ByteRange, Parsed};
use super::images::{BootFiles, Linux};
use super::loaders::Firmware;
use super::ports::Port;
use super::script::{self, Arguments};
use super::tftp::packet::ReadRequest;
use super::tracker::Tracker;
use super::*;
use crate::model::{Arch, Mac, MachineIds};
use crate::project::DhcpMode;
use crate::secret::Secret;

const MAC: [u8; 6] = [0x52, 0x54, 0, 0, 0, 1];
const TOKEN: &str = "bbbbbbbbbbbbbbbb";
const KEYS: &str = "the cluster's keys";

fn service(dhcp: DhcpMode) -> Service {
    let file = |name: &str| Content::from(name.to_owned());
    let linux = Some(Linux { kernel: file("kernel"), initramfs: file("initramfs") });
    let files = BootFiles { arguments: Arguments::parse("a=b").unwrap(), linux, uki: None };
    let address = "127.0.0.7/8".parse().unwrap();
    let machine = Machine {
        machine_id: MachineId { node: "cp-1".parse().ok(), mac: Some(MAC.into()) },
        ids: MachineIds { macs: vec![MAC.into()], uuid: None },
        image: Some(Arc::new(BootImage([(Arch::Amd64, files)].into()))),
        network: Some(StaticNetwork { address, gateway: None, dns: Vec::new(), link: None }),
        token: Some(Token::new([1; 32])),
        config: Some(Secret::new(KEYS)),
    };
    let config = BootConfig {
        machines: vec![machine],
        anyone: None,
        loaders: Loaders(
            Firmware::of(Arch::Amd64).map(|firmware| (firmware, "loader".into())).collect(),
        ),
        is_installed: Box::new(|_, _| false),
        withholds_config: Box::new(|_| false),
        hears_of_arrivals: false,
    };
    let subnet: ipnet::Ipv4Net = "127.0.0.1/8".parse().unwrap();
    let endpoint = Endpoint {
        interface: "lo".into(),
        address: subnet.addr(),
        subnet,
        http_port: 8480,
        dhcp,
        status: None,
    };
    Service {
        endpoint,
        config,
        tracker: tracker(mpsc::channel(1).0).into(),
        learned_macs: Arc::default(),
    }
}

fn tracker(events: mpsc::Sender<Event>) -> Tracker {
    Tracker::new(events, Metrics::new(Timestamp::now()).unwrap())
}

/// Generates a boot request from the listed machine, with random extra options, corrupted bytes and
/// truncation.
fn dhcp_packet() -> impl Strategy<Value = Vec<u8>> {
    let option =
        (select(vec![0u8, 12, 50, 53, 54, 60, 77, 82, 93, 97, 175]), vec(any::<u8>(), 0..255));
    let damage = vec((0..300usize, any::<u8>()), 0..3);
    (1..9u8, 0..25u8, vec(option, 0..6), damage, 0..3000usize).prop_map(
        |(kind, arch, options, damage, cut)| {
            let mut bytes = [
                &[1, 1, 6][..],
                &[0; 25],
                &MAC,
                &[0; 202],
                &[99, 130, 83, 99, 53, 1, kind, 93, 2, 0, arch],
            ]
            .concat();
            for (code, data) in options {
                bytes.extend([&[code, data.len() as u8], &data[..]].concat());
            }
            for (at, byte) in damage {
                bytes.get_mut(at).into_iter().for_each(|old| *old = byte);
            }
            bytes.truncate(cut);
            bytes
        },
    )
}

fn odd_name() -> impl Strategy<Value = String> {
    let known = "boot n ipxe 52-54-00-00-00-01 amd64 arm64 .. . %2e%2e etc passwd cp-1 kernel \
                 boot.ipxe boot-amd64.ipxe config.yaml user-data snponly.efi bbbbbbbbbbbbbbbb \
                 bbbbbbbbbbbbbbb";
    let segment = prop_oneof![9 => select(known.split(' ').collect::<Vec<_>>()).prop_map(String::from), 1 => ".{0,9}"];
    let start = select(vec![
        "",
        "n/",
        "n/bbbbbbbbbbbbbbbb/",
        "boot/52-54-00-00-00-01/",
        "boot/525400000001/amd64/",
    ]);
    (start, vec(segment, 0..4))
        .prop_map(|(start, segments)| format!("{start}{}", segments.join("/")))
}

fn body(resource: Option<routes::Resource>) -> Option<String> {
    resource.map(|found| String::from_utf8(found.content.read(0, 9999).unwrap().into()).unwrap())
}

proptest! {
    #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_dhcp_packet_gets_a_sound_reply_or_none(bytes in dhcp_packet(), is_proxy: bool, port in select(vec![Port::Dhcp, Port::Pxe])) {
        let service = service(if is_proxy { DhcpMode::Proxy } else { DhcpMode::Static });
        let Some(request) = Request::parse(&bytes) else { return Ok(()) };
        let Some(reply) = answer::decide(&request, port, &service).0 else { return Ok(()) };
        let encoded = reply.encode(&request);
        prop_assert!((300..1472).contains(&encoded.len()));
        prop_assert_eq!(&encoded[28..34], MAC);
        prop_assert!(encoded[16..20] == [0; 4] || !is_proxy && encoded[16..20] == [127, 0, 0, 7]);
        if let Some(file) = &reply.file {
            let name = file.trim_start_matches("tftp://127.0.0.1/").trim_start_matches("http://127.0.0.1:8480/");
            prop_assert!(service.resource(name).is_some(), "{file} is not served");
        }
    }

    #[test]
    fn any_tftp_packet_stays_within_the_limits(
        code in 0..7u8,
        fields in vec(prop_oneof!["(octet|blksize|windowsize|tsize)", "-?[0-9]{1,22}", ".{0,5}"], 0..9),
        cut in 0..99usize,
    ) {
        let mut bytes = [&[0, code][..], b"a\0octet\0", fields.join("\0").as_bytes()].concat();
        bytes.truncate(cut);
        if let Some(Ok(read)) = ReadRequest::parse(&bytes) {
            prop_assert!(code == 1 && (8..=1468).contains(&read.block()) && (1..=16).contains(&read.window()));
        }
    }

    #[test]
    fn only_the_table_is_served_and_keys_only_for_the_token(name in odd_name()) {
        let service = service(DhcpMode::Off);
        let is_secret = |text: &str| text.contains(KEYS) || text.contains(TOKEN);
        prop_assert!(!body(service.public_resource(&name)).is_some_and(|text| is_secret(&text)));
        if let Some(text) = body(service.resource(&name)) {
            let known = ["", "kernel", "initramfs", "loader", KEYS];
            prop_assert!(known.contains(&&*text) || text.starts_with("#!ipxe\n"), "{name} gave {text}");
            prop_assert!(!is_secret(&text) || name.split('/').take(2).eq(["n", TOKEN]));
        }
    }

    #[test]
    fn any_http_range_lies_inside_the_file(path in odd_name(), range in "(bytes=)?[0-9]{0,21}-?[0-9]{0,21}|bytes=[0-9]?-[0-9]?", size in 0..12u64) {
        let head = format!("GET /{path} HTTP/1.1\r\nRange: {range}\r\n\r\n");
        if let Parsed::Whole(request, _) = request::parse(head.as_bytes())
            && let ByteRange::Part(part) = request.byte_range(size)
        {
            prop_assert!(part.start < part.end && part.end <= size);
        }
    }

    #[test]
    fn no_argument_changes_the_scripts_commands(line in "(a|=|\\?| | |\n|\r|\t|&&|\\|\\||;|#|\\\\|\\$|\\{|\\}|talos.config=|@FOLDER@){0,9}") {
        let Ok(arguments) = Arguments::parse(&line) else { return Ok(()) };
        let syntax = |arguments| {
            let text = script::boot("http://x", false, arguments);
            let is_syntax = |word: &&str| ["&&", "||", ";"].contains(word) || word.starts_with('#');
            let marks = ["\n", "\r", "${", "\\", "http://x"].map(|mark| text.matches(mark).count());
            (marks, text.split_whitespace().filter(is_syntax).count())
        };
        let plain = Arguments::parse("a").unwrap();
        prop_assert_eq!(syntax(&arguments), syntax(&plain));
    }
}

fn unnamed_machine(number: usize) -> MachineId {
    let [.., high, low] = number.to_be_bytes();
    MachineId { node: None, mac: Some(Mac::from([2, 0, 0, 0, high, low])) }
}

#[test]
fn the_tracker_forgets_the_oldest_unnamed_machines_and_lists_only_so_many() {
    let ((sender, mut events), start) = (mpsc::channel(9999), Instant::now());
    let tracker = tracker(sender);
    let node = MachineId { node: "cp-1".parse().ok(), mac: None };
    tracker.record(Event::new(EventKind::Offered, node.clone(), ""), start);
    for number in 0..2 * MAX_UNNAMED_MACHINES {
        let now = start + Duration::from_millis(number as u64);
        for kind in [EventKind::Offered, EventKind::Unknown] {
            tracker.record(Event::new(kind, unnamed_machine(number), ""), now);
        }
    }
    tracker.report_stalls(start + Duration::from_secs(60));
    let reported: Vec<Event> = std::iter::from_fn(|| events.try_recv().ok()).collect();
    let machine_id = |kind| {
        reported.iter().filter(move |event| event.event == kind).map(|event| &event.machine_id)
    };
    assert_eq!(machine_id(EventKind::Unknown).count(), MAX_UNNAMED_MACHINES + 1);
    let remembered =
        (MAX_UNNAMED_MACHINES..2 * MAX_UNNAMED_MACHINES).map(unnamed_machine).chain([node]);
    assert!(machine_id(EventKind::Stalled).cloned().eq(remembered));
}

#[test]
fn each_stage_stalls_once_with_its_own_cause() {
    use EventKind::{Config, Kernel, Lease, Loader, Offered, Script};
    for (sequence, cause) in [
        (&[Offered][..], Some("firewall on this host drops UDP")),
        (&[Offered, Loader], Some("Secure Boot refuses iPXE")),
        (&[Script], Some("too little memory")),
        (&[Script, Kernel], Some("under 2 GiB")),
        (&[Kernel, Lease], None),
        (&[Kernel, Config], None),
    ] {
        let ((sender, mut events), start) = (mpsc::channel(9), Instant::now());
        let tracker = tracker(sender);
        for &kind in sequence {
            let event = Event::new(kind, unnamed_machine(1), "").at([127, 0, 0, 7].into());
            tracker.record(Event { expects_more: kind <= Kernel, ..event }, start);
        }
        [29, 400, 800]
            .into_iter()
            .for_each(|seconds| tracker.report_stalls(start + Duration::from_secs(seconds)));
        let stalls: Vec<Event> =
            std::iter::from_fn(|| events.try_recv().ok()).skip(sequence.len()).collect();
        assert_eq!(stalls.len(), cause.iter().count(), "{sequence:?}");
        assert!(stalls.iter().zip(cause).all(|(stall, cause)| stall.detail.contains(cause)));
    }
}

#[test]
fn static_addresses_are_spelt_as_talos_reads_them() {
    let network = StaticNetwork {
        address: "2001:db8::5/64".parse().unwrap(),
        gateway: "2001:db8::1".parse().ok(),
        dns: ["192.0.2.1", "::1", "192.0.2.3"].map(|ip| ip.parse().unwrap()).into(),
        link: None,
    };
    let mut arguments = Arguments::parse("talos.config=old\n").unwrap();
    arguments.add_address(&network, MAC.into());
    arguments.set_config("new");
    assert_eq!(
        arguments.to_string(),
        "ip=[2001:db8::5]::[2001:db8::1]:[ffff:ffff:ffff:ffff::]::enx525400000001:off:192.0.2.1:\
         [::1] talos.config=new"
    );
}
