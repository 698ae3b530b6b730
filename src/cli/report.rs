//! Errors as the user reads them.

use crate::error::{Error, Location, Problem};

/// A longer line, such as minified JSON, is no help as an excerpt.
const MAX_EXCERPT: usize = 200;

pub fn render(error: &Error, colour: bool) -> String {
    let problems: Vec<String> = error.problems.iter().map(|p| render_one(p, colour)).collect();
    problems.join("\n")
}

fn render_one(Problem { message, hint, location }: &Problem, colour: bool) -> String {
    let label = |word: &str, code: u8| match colour {
        true => format!("\x1B[1;{code}m{word}:\x1B[0m"),
        false => format!("{word}:"),
    };
    let hang = |text: &str| text.replace('\n', "\n       ");
    let place = location.as_ref().map(|location| format!("{location}: ")).unwrap_or_default();
    let mut lines = vec![format!("{} {place}{}", label("error", 31), hang(message))];
    lines.extend(location.as_ref().and_then(excerpt));
    lines.extend(hint.iter().map(|hint| format!(" {} {}", label("hint", 36), hang(hint))));
    lines.join("\n")
}

/// The one line, with the place underlined.
fn excerpt(location: &Location) -> Option<String> {
    let (number, column) = location.position();
    let text = &location.source.text;
    let line = text.split('\n').nth(number - 1)?.replace(char::is_control, " ");
    if location.source.holds_secrets || line.len() > MAX_EXCERPT || line.trim().is_empty() {
        return None;
    }
    let marked = text.get(location.bytes.clone())?.chars().take_while(|&c| c != '\n').count();
    let (margin, marks) = (" ".repeat(column - 1), "^".repeat(marked.max(1)));
    Some(format!("{number:>5}| {line}\n     | {margin}{marks}"))
}
