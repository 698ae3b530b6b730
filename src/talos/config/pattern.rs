//! Matches the wildcard patterns in Talos's disk and link selectors.

use wildmatch::WildMatchPattern;

/// Only `*` is special to Talos. The crate also needs a wildcard for a single character, so it gets
/// a code point that Unicode never assigns.
type Pattern = WildMatchPattern<'*', { char::MAX }>;

pub fn matches(pattern: &str, text: &str) -> bool {
    Pattern::new(pattern).matches(text)
}
