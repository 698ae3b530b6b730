//! Parses the head of an HTTP/1 request.

use std::ops::Range;

const MAX_HEADERS: usize = 48;

#[derive(Debug, PartialEq)]
pub struct Request {
    /// The request's path and query, without the leading slash.
    pub name: String,
    pub wants_body: bool,
    pub keeps_alive: bool,
    range: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Parsed {
    Incomplete,
    /// A complete request, and the length of its head.
    Whole(Request, usize),
    /// The status to answer with. The connection is closed afterwards.
    Refused(&'static str),
}

#[derive(Debug, PartialEq)]
pub enum ByteRange {
    All,
    Part(Range<u64>),
    Unsatisfiable,
}

pub fn parse(bytes: &[u8]) -> Parsed {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let length = match head.parse(bytes) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) => return Parsed::Incomplete,
        Err(_) => return Parsed::Refused("400 Bad Request"),
    };
    let header = |name: &str| {
        let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.map(|header| String::from_utf8_lossy(header.value).trim().to_ascii_lowercase())
    };
    let wants_body = match head.method {
        Some("GET") => true,
        Some("HEAD") => false,
        _ => return Parsed::Refused("405 Method Not Allowed"),
    };
    let has_body = header("transfer-encoding").is_some()
        || header("content-length").is_some_and(|length| length != "0");
    let target = head.path.unwrap_or_default();
    // The target may be an absolute URL, which every server must accept.
    let path =
        target.strip_prefix("http://").map_or(target, |rest| rest.trim_start_matches(|c| c != '/'));
    let Some(name) = path.strip_prefix('/').filter(|_| !has_body) else {
        return Parsed::Refused("400 Bad Request");
    };
    let request = Request {
        name: name.into(),
        wants_body,
        keeps_alive: head.version == Some(1)
            && header("connection").is_none_or(|value| !value.contains("close")),
        // The server sends no validator, so `If-Range` can never match and the range is ignored.
        range: header("range").filter(|_| header("if-range").is_none()),
    };
    Parsed::Whole(request, length)
}

impl Request {
    /// Which part of a file of this size to send. Anything but one well-formed range gets the whole
    /// file, as RFC 9110 allows.
    pub fn byte_range(&self, size: u64) -> ByteRange {
        let bounds = || {
            let number = |text: &str| text.trim().parse::<u64>().ok();
            match self.range.as_ref()?.strip_prefix("bytes=")?.split_once('-')? {
                ("", length) => Some(size.saturating_sub(number(length)?)..size),
                (start, "") => Some(number(start)?..size),
                (start, end) => {
                    let (start, end) = (number(start)?, number(end)?);
                    (start <= end).then(|| start..end.saturating_add(1).min(size))
                }
            }
        };
        match bounds() {
            None => ByteRange::All,
            Some(range) if range.is_empty() => ByteRange::Unsatisfiable,
            Some(range) => ByteRange::Part(range),
        }
    }
}
