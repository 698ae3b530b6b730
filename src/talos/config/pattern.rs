//! The patterns in Talos's disk and link selectors.

/// Talos's patterns, in which only `*` is special.
pub fn matches(pattern: &str, text: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == text,
        Some((before, after)) => text.strip_prefix(before).is_some_and(|rest| {
            let mut tails = (0..=rest.len()).filter_map(|at| rest.get(at..));
            tails.any(|tail| matches(after, tail))
        }),
    }
}
