//! Makes text safe to print on a terminal. Names and keys come from files and servers. A control
//! character in one could move the cursor, hide a line of a plan or set the window's title.

use console::measure_text_width;

/// Escapes control characters as in `\u001b`, except line breaks and tabs.
///
/// JSON uses the same escapes, so a JSON document keeps its meaning.
pub fn lines(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders_text = matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
        match reorders_text || c.is_control() && !matches!(c, '\n' | '\t') {
            true => printable += &format!("\\u{:04x}", u32::from(c)),
            false => printable.push(c),
        }
    }
    printable
}

/// Like [`lines`], but turns line breaks and tabs into spaces, for a table cell or a label.
pub fn line(text: &str) -> String {
    lines(&text.replace(['\n', '\t'], " "))
}

/// How many terminal columns `text` takes. A Chinese character takes two, and a combining accent
/// takes none.
pub fn width(text: &str) -> usize {
    measure_text_width(text)
}
