//! Whether a config fits the machine that is about to get it. Talos itself would wipe the first
//! disk that matches, and wait for ever for a link that is not there.

pub mod disk;
pub mod links;

/// Talos's patterns, in which only `*` is special.
pub(super) fn matches(pattern: &str, text: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == text,
        Some((before, after)) => text.strip_prefix(before).is_some_and(|rest| {
            let mut tails = (0..=rest.len()).filter_map(|at| rest.get(at..));
            tails.any(|tail| matches(after, tail))
        }),
    }
}
