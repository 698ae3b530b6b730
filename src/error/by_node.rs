//! Reports a problem that several nodes share only once, with all of their names.

use std::collections::HashSet;

use super::{Error, Problem};

const MAX_NAMED: usize = 10;

/// Merges the problems whose messages are equal except for a leading `NODE: `.
pub fn join(error: Error, nodes: impl IntoIterator<Item = impl ToString>) -> Error {
    let nodes: HashSet<String> = nodes.into_iter().map(|node| node.to_string()).collect();
    let mut groups: Vec<(Problem, Vec<String>)> = Vec::new();
    for problem in error.problems {
        let split = problem.message.split_once(": ").filter(|(node, _)| nodes.contains(*node));
        let Some((node, message)) = split else {
            groups.push((problem, Vec::new()));
            continue;
        };
        let shared = Problem { message: message.into(), ..problem.clone() };
        match groups.iter_mut().find(|(other, names)| *other == shared && !names.is_empty()) {
            Some((_, names)) => names.push(node.into()),
            None => groups.push((shared, vec![node.into()])),
        }
    }
    let problems = groups.into_iter().map(|(problem, names)| match names.is_empty() {
        true => problem,
        false => Problem { message: format!("{}: {}", list(&names), problem.message), ..problem },
    });
    Error { problems: problems.collect(), ..error }
}

fn list(names: &[String]) -> String {
    let (named, rest) = names.split_at(names.len().min(MAX_NAMED));
    match rest.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
