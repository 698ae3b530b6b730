//! Compares our block decoder with liblzma's own decoder, on generated disks.

use std::io::{BufReader, Read, Write};

use liblzma::stream::{CONCATENATED, Check, MtStreamBuilder, Stream};
use proptest::prelude::*;

use super::*;
use crate::files::{Access, StagingDir};
use crate::image::disk::{self, Compression};

#[derive(Clone, Debug)]
enum Run {
    Zeros(usize),
    /// These blocks repeat as zero blocks do, but must not become holes.
    Repeated(u8, usize),
    Random(u64, usize),
    Text(u64, usize),
}

#[derive(Clone, Debug)]
struct Layout {
    runs: Vec<Run>,
    /// None gives one block with no sizes in its header.
    block_size: Option<u64>,
    check: u8,
    padding_words: usize,
}

fn layout() -> impl Strategy<Value = Layout> {
    let run = prop_oneof![
        3 => (0..300_000usize).prop_map(Run::Zeros),
        1 => (1..=255u8, 0..150_000usize).prop_map(|(byte, length)| Run::Repeated(byte, length)),
        2 => (any::<u64>(), 0..60_000usize).prop_map(|(seed, length)| Run::Random(seed, length)),
        1 => (any::<u64>(), 0..90_000usize).prop_map(|(seed, length)| Run::Text(seed, length)),
    ];
    let block_size = prop::option::weighted(0.8, prop_oneof![Just(32_768), 4096..100_000u64]);
    (prop::collection::vec(run, 0..6), block_size, 0..4u8, 0..3usize).prop_map(
        |(runs, block_size, check, padding_words)| Layout {
            runs,
            block_size,
            check,
            padding_words,
        },
    )
}

fn contents(runs: &[Run]) -> Vec<u8> {
    let bytes = |run: &Run| match *run {
        Run::Zeros(length) => vec![0; length],
        Run::Repeated(byte, length) => vec![byte; length],
        Run::Random(seed, length) | Run::Text(seed, length) => {
            let mut bytes = vec![0; length];
            fastrand::Rng::with_seed(seed).fill(&mut bytes);
            if matches!(run, Run::Text(..)) {
                bytes.iter_mut().for_each(|byte| *byte = b'a' + *byte % 16);
            }
            bytes
        }
    };
    runs.iter().map(bytes).collect::<Vec<_>>().concat()
}

fn compress(layout: &Layout) -> Vec<u8> {
    let check = [Check::None, Check::Crc32, Check::Crc64, Check::Sha256][usize::from(layout.check)];
    let stream = match layout.block_size {
        Some(size) => MtStreamBuilder::new().preset(0).check(check).block_size(size).encoder(),
        None => Stream::new_easy_encoder(0, check),
    };
    let mut encoder = liblzma::write::XzEncoder::new_stream(Vec::new(), stream.unwrap());
    encoder.write_all(&contents(&layout.runs)).unwrap();
    [encoder.finish().unwrap(), vec![0; 4 * layout.padding_words]].concat()
}

fn ours(packed: &[u8], read_size: usize) -> io::Result<Vec<u8>> {
    let dir = tempfile::tempdir().unwrap();
    let staging = StagingDir::beside(&dir.path().join("disk")).unwrap();
    let staged = staging.create("raw", Access::Umask).unwrap();
    let mut input = BufReader::with_capacity(read_size, packed);
    disk::unpack(Compression::Xz, &mut input, &Sink::new(Some(&staged)))?;
    std::fs::read(&staged.path)
}

fn plain(packed: &[u8]) -> Option<Vec<u8>> {
    let stream = Stream::new_stream_decoder(u64::MAX, CONCATENATED).unwrap();
    let mut disk = Vec::new();
    let mut decoder = liblzma::bufread::XzDecoder::new_stream(packed, stream);
    decoder.read_to_end(&mut disk).ok().map(|_| disk)
}

fn damage(packed: &mut Vec<u8>, kind: u8, at: usize, bit: u8) {
    let near_end = packed.len() - 1 - at % packed.len().min(64);
    match kind {
        0 => packed[at] ^= 1 << bit,
        1 => packed[near_end] ^= 1 << bit,
        2 => packed.truncate(at),
        3 => packed.truncate(near_end),
        4 => packed.insert(at, bit),
        5 => drop(packed.remove(at)),
        _ => packed.extend(vec![bit % 2; 1 + at % 16]),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::with_cases(200)
    })]

    #[test]
    fn generated_disks_unpack_as_with_the_plain_decoder(
        streams in prop::collection::vec(layout(), 1..3),
        read_size in prop_oneof![1..16usize, 1000..100_000usize],
    ) {
        let packed = streams.iter().map(compress).collect::<Vec<_>>().concat();
        let disk = streams.iter().map(|stream| contents(&stream.runs)).collect::<Vec<_>>().concat();
        prop_assert!(plain(&packed).as_ref() == Some(&disk));
        prop_assert!(ours(&packed, read_size).unwrap() == disk);
    }

    #[test]
    fn both_decoders_reject_the_same_damage(
        layout in layout(),
        damages in prop::collection::vec((0..7u8, any::<prop::sample::Index>(), 0..8u8), 8),
    ) {
        let whole = compress(&layout);
        for (kind, at, bit) in damages {
            let mut packed = whole.clone();
            damage(&mut packed, kind, at.index(whole.len()), bit);
            prop_assert!(ours(&packed, 8192).ok() == plain(&packed), "damage of kind {kind}");
        }
    }
}

#[test]
fn a_flip_of_any_byte_is_caught_even_in_a_repeated_zero_block() {
    let runs = vec![Run::Zeros(4 * 4096), Run::Text(1, 200), Run::Zeros(2 * 4096)];
    let whole = compress(&Layout { runs, block_size: Some(4096), check: 2, padding_words: 0 });
    assert!(ours(&whole, 8192).is_ok());
    for at in 0..whole.len() {
        let mut packed = whole.clone();
        packed[at] ^= 0x80;
        assert_eq!(ours(&packed, 8192).ok(), plain(&packed), "byte {at}");
        assert!(plain(&packed).is_none_or(|disk| Some(disk) == plain(&whole)), "byte {at}");
    }
}

#[test]
fn blocks_too_large_to_hold_mix_with_small_ones() {
    let runs = vec![Run::Zeros(3 << 20), Run::Random(1, 3 << 20), Run::Zeros(4 << 20)];
    let layout = Layout { runs, block_size: Some(3 << 20), check: 2, padding_words: 0 };
    assert!(ours(&compress(&layout), 65_536).unwrap() == contents(&layout.runs));
}

#[test]
fn a_bomb_stops_at_the_size_limit() {
    let runs = vec![Run::Zeros(16 << 20)];
    let one = compress(&Layout { runs, block_size: Some(16 << 20), check: 2, padding_words: 0 });
    let bomb = one.repeat((disk::MAX_DISK_BYTES >> 24) as usize + 1);
    let error = unpack(&mut bomb.as_slice(), &Sink::new(None)).unwrap_err();
    assert!(error.to_string().contains("limit of 256 GiB"), "{error}");
}

#[test]
fn a_huge_dictionary_is_refused() {
    let runs = vec![Run::Zeros(10)];
    let mut packed = compress(&Layout { runs, block_size: None, check: 2, padding_words: 0 });
    packed[16] = 36; // The LZMA2 filter's dictionary: 1 GiB.
    let checksum = crc32fast::hash(&packed[12..20]).to_le_bytes();
    packed[20..24].copy_from_slice(&checksum);
    let error = ours(&packed, 8192).unwrap_err();
    assert!(error.to_string().contains("128 MiB of decoder memory"), "{error}");
}
