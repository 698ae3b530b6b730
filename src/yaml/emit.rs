//! Writes YAML byte for byte as Go's library does. A schematic's id is the hash of this text, so no
//! YAML crate with its own formatting can replace this module.

use super::{Value, scalar};

const INDENT: usize = 4;
/// A longer key is written after `? `.
const MAX_SIMPLE_KEY: usize = 128;

pub fn emit(value: &Value) -> String {
    let mut emitter = Emitter(String::new());
    emitter.value(value, 0, 0);
    emitter.start_line(0);
    emitter.0
}

struct Emitter(String);

impl Emitter {
    /// Writes `value` from the current column. Its later lines are indented by `indent`, and its
    /// container is indented by `outer`.
    fn value(&mut self, value: &Value, indent: usize, outer: usize) {
        match value {
            Value::Null => self.0 += "null",
            Value::Bool(flag) => self.0 += &flag.to_string(),
            Value::Integer(number) => self.0 += &number.to_string(),
            Value::Float(number) => self.0 += &float(*number),
            Value::Timestamp(text) | Value::Verbatim(text) => self.0 += text,
            Value::String(text) => self.string(text, indent, outer),
            Value::List(items) if items.is_empty() => self.0 += "[]",
            Value::Map(entries) if entries.is_empty() => self.0 += "{}",
            Value::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        self.start_line(indent);
                    }
                    self.0 += "- ";
                    self.value(item, indent + 2, indent);
                }
            }
            Value::Map(entries) => {
                for (index, (key, value)) in entries.iter().enumerate() {
                    if index > 0 {
                        self.start_line(indent);
                    }
                    self.entry(key, value, indent);
                }
            }
        }
    }

    fn entry(&mut self, key: &Value, value: &Value, indent: usize) {
        let inner = (indent + INDENT) / INDENT * INDENT;
        let is_simple = match key {
            Value::String(text) => text.len() <= MAX_SIMPLE_KEY && !text.contains(is_break),
            _ => true,
        };
        let is_block = match value {
            Value::List(items) => !items.is_empty(),
            Value::Map(entries) => !entries.is_empty(),
            _ => false,
        };
        if is_simple {
            self.value(key, inner, indent);
            self.0 += ":";
            if is_block {
                self.start_line(inner)
            } else {
                self.0 += " "
            }
            self.value(value, inner, indent);
        } else {
            self.0 += "? ";
            self.value(key, inner, indent);
            self.start_line(indent);
            self.0 += ":";
            self.0.extend(std::iter::repeat_n(' ', if is_block { inner - indent - 1 } else { 1 }));
            self.value(value, inner, indent);
        }
    }

    fn start_line(&mut self, indent: usize) {
        if !self.0.ends_with(is_break) {
            self.0.push('\n');
        }
        self.0.extend(std::iter::repeat_n(' ', indent));
    }

    fn string(&mut self, text: &str, indent: usize, outer: usize) {
        match style(text) {
            Style::Plain => self.0 += text,
            Style::Single => {
                self.0.push('\'');
                self.lines(&text.replace('\'', "''"), indent);
                self.0.push('\'');
            }
            Style::Double => self.0 += &double_quoted(text),
            Style::Literal => {
                self.0.push('|');
                if text.trim_start_matches(is_break).starts_with([' ', '\t']) {
                    self.0 += &(indent - outer).to_string();
                }
                self.0 += match text.chars().rev().take_while(|&c| is_break(c)).count() {
                    0 => "-\n",
                    1 => "\n",
                    _ => "+\n",
                };
                self.lines(text, indent);
            }
        }
    }

    /// Indents each line that is not empty.
    fn lines(&mut self, text: &str, indent: usize) {
        for c in text.chars() {
            if !is_break(c) && self.0.ends_with(is_break) {
                self.start_line(indent);
            }
            self.0.push(c);
        }
    }
}

enum Style {
    Plain,
    Single,
    Double,
    Literal,
}

fn style(text: &str) -> Style {
    let pairs = || text.chars().zip(text.chars().skip(1));
    let needs_escapes = text.contains(|c| c != '\t' && !is_printable(c))
        || pairs().any(|(c, next)| c == ' ' && is_break(next));
    if text.contains('\n') {
        let fits = !needs_escapes && !text.ends_with(' ') && !text.trim().is_empty();
        return if fits { Style::Literal } else { Style::Double };
    }
    let reads_as_other_type = !matches!(scalar::resolve(text), Value::String(_))
        || scalar::yaml11_bool(text).is_some()
        || scalar::is_sexagesimal(text)
        || text == "<<";
    if reads_as_other_type
        || needs_escapes
        || text.contains('\t')
        || pairs().any(|(c, next)| is_break(c) && next == ' ')
    {
        return Style::Double;
    }
    let reads_as_syntax = text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || ["---", "...", "- ", "? "].iter().any(|start| text.starts_with(start))
        || matches!(text, "-" | "?")
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
        || text.contains(is_break);
    if reads_as_syntax { Style::Single } else { Style::Plain }
}

fn is_break(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn is_printable(c: char) -> bool {
    matches!(c, '\n' | ' '..='~' | '\u{A0}'..='\u{FFFD}') && c != '\u{FEFF}'
}

fn double_quoted(text: &str) -> String {
    // This copies a bug in Go's library. It means to test each character for a byte order mark, but
    // always tests the string's first one.
    let escape_all = text.starts_with('\u{FEFF}');
    let mut quoted = String::from('"');
    for c in text.chars() {
        if !escape_all && is_printable(c) && !is_break(c) && c != '"' && c != '\\' {
            quoted.push(c);
            continue;
        }
        let named = "\0\x07\x08\t\n\x0B\x0C\r\x1B\"\\\u{85}\u{A0}\u{2028}\u{2029}".chars();
        quoted += &match named.zip("0abtnvfre\"\\N_LP".chars()).find(|(code, _)| *code == c) {
            Some((_, letter)) => format!("\\{letter}"),
            None => match u32::from(c) {
                code @ ..=0xFF => format!("\\x{code:02X}"),
                code @ ..=0xFFFF => format!("\\u{code:04X}"),
                code => format!("\\U{code:08X}"),
            },
        };
    }
    quoted + "\""
}

/// Formats a float as Go's `%g` does with the shortest precision.
fn float(number: f64) -> String {
    if number.is_nan() {
        return ".nan".into();
    }
    let scientific = format!("{number:e}");
    match scientific.split_once('e').map(|(digits, power)| (digits, power.parse::<i32>())) {
        None => scientific.replace("inf", ".inf"),
        Some((digits, Ok(power @ (..-4 | 6..)))) => format!("{digits}e{power:+03}"),
        Some(_) => number.to_string(),
    }
}
