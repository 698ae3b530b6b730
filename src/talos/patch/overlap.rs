//! Tells whether the order of two patches can matter.

use super::{Action, Patch, operations};
use crate::talos::config::{DocumentId, MAIN};
use crate::yaml::Value;

impl Patch {
    /// True if the two give the same config in either order, because they touch different settings.
    pub fn is_independent_of(&self, other: &Self) -> bool {
        let theirs = other.touched();
        let overlaps =
            |own: &Vec<String>| theirs.iter().any(|path| own.iter().zip(path).all(|(a, b)| a == b));
        !self.touched().iter().any(overlaps)
    }

    /// The path of each value that the patch sets or deletes, starting with its document. A list is
    /// one value, because the order of its items matters.
    fn touched(&self) -> Vec<Vec<String>> {
        let mut paths = Vec::new();
        for step in &self.steps {
            match &step.action {
                // An operation fails if an earlier patch has not made the parent of its path.
                Action::Operation(operation) => {
                    let keys = operations::path_of(operation).into_iter().take(2);
                    paths.push([MAIN.into()].into_iter().chain(keys).collect());
                }
                Action::Strategic(identity, deletions, rest) => {
                    let document = [identity.shown()];
                    paths.extend(
                        deletions.iter().map(|deletion| [&document[..], &deletion.keys].concat()),
                    );
                    for (key, value) in rest.iter().flat_map(Value::entries) {
                        if !DocumentId::KEYS.contains(&key.text().as_str()) {
                            add_paths([&document[..], &[key.text()]].concat(), value, &mut paths);
                        }
                    }
                }
            }
        }
        paths
    }
}

fn add_paths(path: Vec<String>, value: &Value, paths: &mut Vec<Vec<String>>) {
    // Four levels tell the settings apart. Below them, some values are replaced whole.
    if value.entries().is_empty() || path.len() > 3 {
        return paths.push(path);
    }
    for (key, inner) in value.entries() {
        add_paths([&path[..], &[key.text()]].concat(), inner, paths);
    }
}
