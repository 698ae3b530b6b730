use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;

fn parse(text: &str) -> Result<Document> {
    Document::parse("f.yaml", text.into())
}

fn rewrite(text: &str) -> String {
    emit(&parse(text).unwrap().value(&[]).unwrap().sorted())
}

#[test]
fn strings_get_the_style_that_go_gives_them() {
    for (text, written) in [
        ("-selinux", "-selinux\n"),
        ("console=ttyS0,115200", "console=ttyS0,115200\n"),
        ("{}", "'{}'\n"),
        ("it's: x", "'it''s: x'\n"),
        ("a #b", "'a #b'\n"),
        ("- a", "'- a'\n"),
        ("", "\"\"\n"),
        ("off", "\"off\"\n"),
        ("1:20", "\"1:20\"\n"),
        ("1_0", "\"1_0\"\n"),
        ("0o7", "\"0o7\"\n"),
        ("2024-01-01", "\"2024-01-01\"\n"),
        ("2024-02-30", "2024-02-30\n"),
        ("a\tb", "\"a\\tb\"\n"),
        ("😀", "\"\\U0001F600\"\n"),
        ("a\n", "|\n    a\n"),
        ("a\n\nb", "|-\n    a\n\n    b\n"),
        ("a\n\n", "|+\n    a\n\n"),
        (" a\nb\n", "|4\n     a\n    b\n"),
        ("a \nb", "\"a \\nb\"\n"),
    ] {
        let map = Value::Map(vec![("k".into(), text.into())]);
        assert_eq!(emit(&map), format!("k: {written}"), "{text:?}");
    }
}

#[test]
fn free_form_values_are_normalised_as_in_go() {
    for (input, written) in [
        ("0x10", "16"),
        ("0644", "420"),
        ("09", "9"),
        ("1.0", "1"),
        ("1000000.5", "1.0000005e+06"),
        ("0.00001", "1e-05"),
        ("-.INF", "-.inf"),
        ("~", "null"),
        ("yes", "\"yes\""),
        ("2024-1-2 3:04:05.10", "2024-01-02T03:04:05.1Z"),
    ] {
        assert_eq!(rewrite(&format!("k: {input}")), format!("k: {written}\n"));
    }
    assert_eq!(rewrite("{a10: 0, a2: 0, B: 0, _: 0}"), "_: 0\nB: 0\na2: 0\na10: 0\n");
    assert_eq!(rewrite("k: [{b: [1], a: {}}]"), "k:\n    - a: {}\n      b:\n        - 1\n");
}

#[test]
fn a_block_ends_as_the_file_does() {
    assert_eq!(rewrite("k: |\n  a"), "k: a\n");
    assert_eq!(rewrite("k: |\n  a\n"), "k: |\n    a\n");
    assert_eq!(rewrite("k: |\n  a\n# note"), "k: |\n    a\n");
}

#[test]
fn merge_keys_yield_to_own_keys_and_to_earlier_maps() {
    let text = "a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nc: {<<: [*a, *b], p: 3}";
    let maps: BTreeMap<String, BTreeMap<String, u8>> = parse(text).unwrap().decode().unwrap();
    assert_eq!(maps["c"], [("p".into(), 3), ("q".into(), 1), ("r".into(), 2)].into());
}

#[test]
fn bad_files_are_refused_with_their_place() {
    let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let bomb = format!("a0: &a0 x\n{}", doubling.collect::<String>());
    let chain = (1..80).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1));
    let deep_aliases = format!("a0: &a0 x\n{}", chain.collect::<String>());
    for (text, expected) in [
        ("a: 1\na: 2", "f.yaml:2:1: the key `a` appears twice"),
        ("é: 1\n---\nb: 2", "f.yaml:3:1: f.yaml holds more than one"),
        ("a: [1\nb: 2", "invalid YAML"),
        ("a: &a [*a]", "inside its own anchor"),
        ("a: !secret x", "is a YAML tag"),
        ("# only a comment", "f.yaml is empty"),
        (&("[".repeat(100) + &"]".repeat(100)), "limit of 64 levels"),
        (&deep_aliases, "limit of 64 levels"),
        (&bomb, "limit of 32 MiB"),
    ] {
        let message = parse(text).err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn every_usual_encoding_gives_the_same_text() {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    };
    for bytes in [
        "\u{FEFF}a: é\r\n".as_bytes().to_vec(),
        utf16("\u{FEFF}a: é\r\n", u16::to_le_bytes),
        utf16("\u{FEFF}a: é\n", u16::to_be_bytes),
        utf16("a: é\r", u16::to_le_bytes),
        utf16("a: é\n", u16::to_be_bytes),
        utf16("\u{FEFF}\u{FEFF}a: é\n", u16::to_le_bytes),
    ] {
        assert_eq!(text::decode(&bytes).unwrap(), "a: é\n");
    }
    let latin1 = text::decode(b"a: 1\n# caf\xE9\n").unwrap_err().to_string();
    assert!(latin1.contains("line 2 is not valid UTF-8"), "{latin1}");
    for (bytes, expected) in [
        (&b"\xFF\xFEa\0b"[..], "not valid UTF-16"),
        (b"a\0\0\xD8", "not valid UTF-16"),
        (b"\xFF\xFE\0\0a\0\0\0", "not a text file"),
    ] {
        let message = text::decode(bytes).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(3000)
    })]

    #[test]
    fn any_string_reads_back_as_written(text in "[-a0-2 \t\n:#'\"?._|é\\\\]{0,8}") {
        let item = Value::Map(vec![(text.as_str().into(), text.as_str().into())]);
        let value = Value::Map(vec![("k".into(), Value::List(vec![text.as_str().into(), item]))]);
        let written = emit(&value);
        prop_assert_eq!(parse(&written).unwrap().value(&[]), Some(value), "{}", written);
    }
}
