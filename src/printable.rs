//! Text as it may go to a terminal. Names and keys come from files and servers, and a control
//! character in one could move the cursor, hide a line of a plan or set the window's title.

use console::measure_text_width;

/// Spells control characters out as `\u001b`, and keeps line breaks and tabs.
///
/// JSON spells them in the same way, so a JSON document keeps its meaning.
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

/// The same, for a cell or a label, which must stay on its line.
pub fn line(text: &str) -> String {
    lines(&text.replace(['\n', '\t'], " "))
}

/// How many columns of a terminal it takes. A Chinese character takes two, and an accent none.
pub fn width(text: &str) -> usize {
    measure_text_width(text)
}
