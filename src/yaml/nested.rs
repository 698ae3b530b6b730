//! Parses YAML that is written as a block of text inside another YAML file.

use std::ops::Range;
use std::path::Path;

use super::Document;
use super::tree::{Content, Node};
use crate::error::{Location, Result};

impl Document {
    /// Parses every document of `text`, which is the scalar at `location`. The documents' locations
    /// point into the outer file.
    pub fn parse_nested(text: String, location: &Location) -> Result<Vec<Self>> {
        let lines = LineMap::pair(&text, location);
        let mut documents = Self::parse_all(Path::new(""), text).map_err(|mut error| {
            for inner in error.problems.iter_mut().flat_map(|problem| &mut problem.location) {
                let bytes = lines.outer(&inner.bytes);
                *inner = Location { source: location.source.clone(), bytes };
            }
            error
        })?;
        for document in &mut documents {
            document.source = location.source.clone();
            lines.relocate(&mut document.root);
        }
        Ok(documents)
    }
}

/// Maps byte offsets in the nested text to byte offsets in the outer file.
struct LineMap {
    /// For each line, its range in the nested text and its start in the outer file.
    paired: Vec<(Range<usize>, usize)>,
    scalar: usize,
}

impl LineMap {
    /// Finds each line of `text` in the outer file. It stops at a line that the file spells
    /// differently, for example with an escape.
    fn pair(text: &str, location: &Location) -> Self {
        let (mut paired, mut inner, mut outer) = (Vec::new(), 0, location.bytes.start);
        for line in text.split('\n') {
            let words = line.trim_start_matches(' ');
            let start = inner + line.len() - words.len();
            inner += line.len() + 1;
            let rest = location.source.text.get(outer..location.bytes.end).unwrap_or_default();
            let Some(at) = rest.find(words) else { break };
            paired.push((start..start + words.len(), outer + at));
            outer += at + words.len();
        }
        Self { paired, scalar: location.bytes.start }
    }

    fn outer(&self, bytes: &Range<usize>) -> Range<usize> {
        let at = self.paired.partition_point(|(line, _)| line.end < bytes.start);
        let Some((line, start)) = self.paired.get(at) else { return self.scalar..self.scalar };
        let moved = |offset: usize| start + offset.clamp(line.start, line.end) - line.start;
        moved(bytes.start)..moved(bytes.end)
    }

    fn relocate(&self, node: &mut Node) {
        node.bytes = self.outer(&node.bytes);
        match &mut node.content {
            Content::Scalar { .. } => {}
            Content::List(items) => items.iter_mut().for_each(|item| self.relocate(item)),
            Content::Map(entries) => {
                for (key, value) in entries {
                    self.relocate(key);
                    self.relocate(value);
                }
            }
        }
    }
}
