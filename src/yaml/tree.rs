//! Builds a tree from the parser's events. It expands aliases and merge keys, within limits on size
//! and depth.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use granit_parser::{Event, Marker, Parser, ScalarStyle, Span, StrInput, Tag};

use super::scalar;
use crate::error::{Error, Location, Result, SourceText};

pub const MAX_DEPTH: usize = 64;
/// Bounds what aliases can expand to. Each value counts as its text plus [`NODE_WEIGHT`].
const MAX_WEIGHT: usize = 32 << 20;
const NODE_WEIGHT: usize = 64;

#[derive(Clone)]
pub struct Node {
    pub content: Content,
    pub bytes: Range<usize>,
}

#[derive(Clone)]
pub enum Content {
    /// A scalar that is not `plain` is always a string.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn plain_text(&self) -> Option<&str> {
        self.text().filter(|_| matches!(self.content, Content::Scalar { plain: true, .. }))
    }

    pub fn is_null(&self) -> bool {
        self.plain_text().is_some_and(scalar::is_null)
    }

    /// Returns the node's weight and its depth.
    fn measure(&self) -> (usize, usize) {
        let add = |(weight, depth): (usize, usize), child: &Node| {
            let (child_weight, child_depth) = child.measure();
            (weight + child_weight, depth.max(child_depth + 1))
        };
        match &self.content {
            Content::Scalar { text, .. } => (NODE_WEIGHT + text.len(), 0),
            Content::List(items) => items.iter().fold((NODE_WEIGHT, 0), add),
            Content::Map(entries) => {
                entries.iter().flat_map(|(key, value)| [key, value]).fold((NODE_WEIGHT, 0), add)
            }
        }
    }
}

pub fn parse(source: &Arc<SourceText>) -> Result<Vec<Node>> {
    let parser = Parser::new_from_str(&source.text);
    let mut builder = Builder { source, parser, anchors: HashMap::new(), weight: 0 };
    let mut documents = Vec::new();
    while let Some(document) = builder.node(0)? {
        documents.push(document);
    }
    Ok(documents)
}

struct Builder<'a> {
    source: &'a Arc<SourceText>,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    weight: usize,
}

impl<'a> Builder<'a> {
    /// The next value, or `None` at the end of its list, map or file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>> {
        let (content, anchor, bytes) = loop {
            let Some((event, span)) = self.event()? else { return Ok(None) };
            let bytes = offset(&span.start)..offset(&span.end);
            match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    self.count_against_limits((NODE_WEIGHT + value.len(), depth), &bytes)?;
                    let plain = self.is_plain(style, tag.as_deref(), &bytes)?;
                    if matches!(style, ScalarStyle::Plain { .. }) {
                        self.refuse_lookalike_space(&value, &bytes)?;
                    }
                    let text = self.trim_added_newline(&value, style, bytes.end).into();
                    break (Content::Scalar { text, plain }, anchor_id, bytes);
                }
                Event::SequenceStart { anchor_id, .. } => {
                    break (Content::List(self.children(depth, &bytes)?), anchor_id, bytes);
                }
                Event::MappingStart { anchor_id, .. } => {
                    let children = self.children(depth, &bytes)?;
                    break (Content::Map(self.entries(children)?), anchor_id, bytes);
                }
                Event::Alias { anchor_id, .. } => {
                    let Some(anchored) = self.anchors.get(&anchor_id).cloned() else {
                        return Err(self.error("this alias is inside its own anchor", &bytes));
                    };
                    let (weight, height) = anchored.measure();
                    self.count_against_limits((weight, depth + height), &bytes)?;
                    return Ok(Some(anchored));
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ => {}
            }
        };
        let node = Node { content, bytes };
        if anchor != 0 {
            self.count_against_limits(node.measure(), &node.bytes)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn event(&mut self) -> Result<Option<(Event<'a>, Span)>> {
        self.parser.next().transpose().map_err(|cause| {
            let at = offset(cause.marker());
            self.error(&format!("invalid YAML: {}", cause.info()), &(at..at)).hint(
                match self.source.text.char_indices().find(|(_, c)| is_lookalike_space(*c)) {
                    Some((at, space)) => format!(
                        "line {} holds {}; indent and separate with ordinary spaces",
                        self.source.text[..at].matches('\n').count() + 1,
                        name_of(space)
                    ),
                    None if self
                        .source
                        .text
                        .get(..at)
                        .is_some_and(|before| before.ends_with('$')) =>
                    {
                        "inside `{...}` or `[...]`, put quotes around `${NAME}`".into()
                    }
                    None => "indent with spaces, and quote values that hold `: ` or start with a \
                             symbol"
                        .into(),
                },
            )
        })
    }

    /// Refuses a character that looks like a space at the edge of a key or value. Text copied from
    /// a web page often has one, and YAML would read it as a letter.
    fn refuse_lookalike_space(&self, text: &str, at: &Range<usize>) -> Result<()> {
        let after_key = text.split_once(':').filter(|(key, _)| !key.contains(' '));
        let starts = [Some(text), text.strip_prefix('-'), after_key.map(|(_, rest)| rest)];
        let firsts = starts.into_iter().flatten().filter_map(|rest| rest.chars().next());
        let before_comment = text.split_once('#').and_then(|(start, _)| start.chars().last());
        let mut edges = firsts.chain(text.chars().last()).chain(before_comment);
        edges.find(|c| is_lookalike_space(*c)).map_or(Ok(()), |space| {
            let message = format!("{} would be read as part of this key or value", name_of(space));
            Err(self
                .error(&message, at)
                .hint("type an ordinary space, or quote the text to keep it"))
        })
    }

    fn children(&mut self, depth: usize, bytes: &Range<usize>) -> Result<Vec<Node>> {
        self.count_against_limits((NODE_WEIGHT, depth + 1), bytes)?;
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }

    fn entries(&self, children: Vec<Node>) -> Result<Vec<(Node, Node)>> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        let mut seen = HashSet::new();
        let mut children = children.into_iter();
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            let Some(name) = key.text() else {
                let error = self.error("a key must be plain text", &key.bytes);
                return Err(error.hint("if this is a `{{ template }}`, render the file first"));
            };
            if !seen.insert(name.to_owned()) {
                let error = self.error(&format!("the key `{name}` appears twice"), &key.bytes);
                return Err(error.hint("merge the two into one"));
            }
            if key.plain_text() != Some("<<") {
                entries.push((key, value));
                continue;
            }
            let maps = match value.content {
                Content::List(maps) => maps,
                _ => vec![value],
            };
            for map in maps {
                let Content::Map(inherited) = map.content else {
                    return Err(self.error("`<<` takes a map or a list of maps", &key.bytes));
                };
                merged.extend(inherited);
            }
        }
        merged.retain(|(key, _)| seen.insert(key.text().unwrap_or_default().to_owned()));
        entries.extend(merged);
        Ok(entries)
    }

    /// Removes the newline that the parser adds to a block scalar when the file ends without one.
    /// Go's parser adds none.
    fn trim_added_newline<'t>(&self, text: &'t str, style: ScalarStyle, end: usize) -> &'t str {
        let source = &self.source.text;
        let is_cut_off = matches!(style, ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. })
            && end >= source.len()
            && !source.trim_end_matches(' ').ends_with('\n');
        text.strip_suffix('\n').filter(|_| is_cut_off).unwrap_or(text)
    }

    fn is_plain(&self, style: ScalarStyle, tag: Option<&Tag>, at: &Range<usize>) -> Result<bool> {
        let Some(tag) = tag else { return Ok(matches!(style, ScalarStyle::Plain { .. })) };
        match tag.core_suffix() {
            Some("str") => Ok(false),
            Some("int" | "float" | "bool" | "null") => Ok(true),
            _ => Err(self
                .error("a value that starts with `!` is a YAML tag, which is not supported", at)
                .hint("quote the value if the `!` is part of it")),
        }
    }

    fn count_against_limits(
        &mut self,
        (weight, depth): (usize, usize),
        at: &Range<usize>,
    ) -> Result<()> {
        self.weight += weight;
        if depth > MAX_DEPTH {
            Err(self.error(&format!("nested deeper than the limit of {MAX_DEPTH} levels"), at))
        } else if self.weight > MAX_WEIGHT {
            Err(self.error("with its aliases expanded, the file exceeds the limit of 32 MiB", at))
        } else {
            Ok(())
        }
    }

    fn error(&self, message: &str, bytes: &Range<usize>) -> Error {
        let location = Location { source: self.source.clone(), bytes: bytes.clone() };
        Error::input(message).at(Some(location))
    }
}

fn offset(marker: &Marker) -> usize {
    marker.byte_offset().unwrap_or_else(|| marker.index())
}

fn is_lookalike_space(c: char) -> bool {
    c.is_whitespace() && !c.is_ascii() || matches!(c, '\u{200B}' | '\u{2060}' | '\u{FEFF}')
}

fn name_of(space: char) -> String {
    let name = if space == '\u{A0}' { "a no-break space" } else { "an invisible character" };
    format!("{name} (U+{:04X})", u32::from(space))
}
