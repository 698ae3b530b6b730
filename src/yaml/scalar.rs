//! Resolves a plain scalar as Go's YAML library does, which mixes YAML 1.1 and 1.2.

use super::Value;

pub fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

/// YAML 1.1's booleans. They count only where a boolean is expected.
pub fn yaml11_bool(text: &str) -> Option<bool> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
        _ => None,
    }
}

pub fn resolve(text: &str) -> Value {
    match text {
        _ if is_null(text) => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        ".nan" | ".NaN" | ".NAN" => Value::Float(f64::NAN),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Value::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Value::Float(f64::NEG_INFINITY),
        _ => numeric(text).unwrap_or_else(|| Value::String(text.into())),
    }
}

fn numeric(text: &str) -> Option<Value> {
    let digits = text.replace('_', "");
    match text.as_bytes().first()? {
        b'.' => {
            let between_digits = |(at, _): (usize, &str)| {
                let is_digit = |at| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
                is_digit(at - 1) && is_digit(at + 1)
            };
            float(&digits).filter(|_| text.match_indices('_').all(between_digits))
        }
        b'0'..=b'9' | b'+' | b'-' => {
            timestamp(text).or_else(|| integer(&digits)).or_else(|| float(&digits))
        }
        _ => None,
    }
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.get(..2) {
        Some("0x" | "0X") => (16, &unsigned[2..]),
        Some("0o" | "0O") => (8, &unsigned[2..]),
        Some("0b" | "0B") => (2, &unsigned[2..]),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let value = if text.starts_with('-') { -magnitude } else { magnitude };
    (value >= i64::MIN.into()).then_some(Value::Integer(value))
}

/// Rust's parser also accepts `inf` and `nan`, which YAML does not. The filter removes them.
fn float(text: &str) -> Option<Value> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Float)
}

/// A date, or a date and time, rewritten as RFC 3339.
fn timestamp(text: &str) -> Option<Value> {
    let (date, time) = text.split_at(text.find(['T', 't', ' ']).unwrap_or(text.len()));
    let (year, month_and_day) = date.split_once('-')?;
    let (month, day) = month_and_day.split_once('-')?;
    let (year, month) = (field(year, 4, 4, 9999)?, field(month, 1, 2, 12)?);
    let days = time::Month::try_from(month as u8).ok()?.length(year as i32).into();
    let day = field(day, 1, 2, days).filter(|&day| day > 0)?;
    let (clock, zone) = match time.chars().next() {
        None => ("0:0:0", "Z"),
        Some(' ') => (time.trim_start_matches(' '), "Z"),
        Some(_) => time[1..].split_at(time[1..].find(['Z', '+', '-'])?),
    };
    Some(Value::Timestamp(format!(
        "{year:04}-{month:02}-{day:02}T{}{}",
        time_of_day(clock)?,
        time_zone(zone)?
    )))
}

fn time_of_day(text: &str) -> Option<String> {
    let (clock, fraction) = text.split_once(['.', ',']).unwrap_or((text, "0"));
    let (hour, rest) = clock.split_once(':')?;
    let (minute, second) = rest.split_once(':')?;
    let (hour, minute) = (field(hour, 1, 2, 23)?, field(minute, 1, 2, 59)?);
    let second = field(second, 1, 2, 59)?;
    if fraction.is_empty() || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let fraction = format!(".{fraction:.9}");
    Some(format!("{hour:02}:{minute:02}:{second:02}{}", fraction.trim_end_matches(['0', '.'])))
}

fn time_zone(text: &str) -> Option<&str> {
    if text == "Z" {
        return Some(text);
    }
    let (hours, minutes) = text.strip_prefix(['+', '-'])?.split_once(':')?;
    let is_utc = field(hours, 2, 2, 24)? + field(minutes, 2, 2, 60)? == 0;
    Some(if is_utc { "Z" } else { text })
}

fn field(text: &str, min_digits: usize, max_digits: usize, max: u32) -> Option<u32> {
    let fits = (min_digits..=max_digits).contains(&text.len()) && !text.starts_with('+');
    text.parse().ok().filter(|&number| fits && number <= max)
}

/// YAML 1.1 reads `1:20` as a number in base 60.
pub fn is_sexagesimal(text: &str) -> bool {
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    whole.split_once(':').is_some_and(|(first, rest)| {
        first.starts_with(|c: char| c.is_ascii_digit())
            && is_digits(first)
            && is_digits(fraction)
            && rest.split(':').all(|part| field(part, 1, 2, 59).is_some())
    })
}
