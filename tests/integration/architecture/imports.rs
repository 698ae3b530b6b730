//! The rules on imports.
//!
//! An import is checked at the level where the two modules' paths differ. For example, if
//! `cluster::apply::health` imports `cluster::plan::guards`, that counts as `apply` importing its
//! sibling `plan`.
//!
//! A module may always use the items that its ancestors define, and an ancestor may use its
//! descendants. That is allowed because a folder's `mod.rs` usually holds both the shared types and
//! the entry point.
//!
//! If a module only imports or re-exports a name, using that name also counts as an import from the
//! module that defines it. So `mod.rs` cannot hide a circle among its children.

use std::collections::{BTreeMap, VecDeque};

use super::source::{Crate, ModulePath, WrittenPath};
use super::{CLUSTER_LAYERS, Layer, TOP_LAYERS, Violation};

/// One module's import of its sibling.
struct Import<'a> {
    file: &'a str,
    line: usize,
    parent: ModulePath,
    from: String,
    to: String,
}

pub fn check(source: &Crate) -> Vec<Violation> {
    let (imports, clouds) = (sibling_imports(source), source.clouds());
    let mut violations = unlisted_modules(source);
    for import in &imports {
        let Import { parent, from, to, .. } = import;
        let is_cloud = |name: &str| *parent == ["provider"] && clouds.contains(&name);
        let mut add = |rule, detail| {
            violations.push(Violation { file: import.file.into(), line: import.line, rule, detail })
        };
        match (layer(parent, from), layer(parent, to)) {
            (Some((own, _)), Some((other, _))) if other < own => {
                add("import points up", format!("{from} imports {to}"));
            }
            (Some((own, Layer::Independent(_))), Some((other, _))) if other == own => {
                add("import between independent modules", format!("{from} imports {to}"));
            }
            _ if is_cloud(from) && is_cloud(to) => {
                add("import between clouds", format!("{from} imports {to}"));
            }
            // This import points down, so it is not reported. If it is part of a circle, another
            // import in that circle points up and is reported.
            (Some((own, _)), Some((other, _))) if other > own => {}
            _ => {
                if let Some(circle) = shortest_circle(&imports, import) {
                    add("import circle", circle.join(" -> "));
                }
            }
        }
    }
    violations
}

fn layers_of(parent: &[String]) -> Option<&'static [Layer]> {
    match parent {
        [] => Some(TOP_LAYERS),
        [name] if name == "cluster" => Some(CLUSTER_LAYERS),
        _ => None,
    }
}

fn listed_layer(layers: &[Layer], name: &str) -> Option<usize> {
    layers.iter().position(|(Layer::Open(names) | Layer::Independent(names))| names.contains(&name))
}

/// The layer that lists this child of `parent`, and that layer's index from the top.
fn layer(parent: &[String], name: &str) -> Option<(usize, &'static Layer)> {
    let layers = layers_of(parent)?;
    let number = listed_layer(layers, name).or(parent.is_empty().then_some(layers.len() - 1))?;
    Some((number, &layers[number]))
}

fn unlisted_modules(source: &Crate) -> Vec<Violation> {
    let unlisted = source.modules.iter().filter_map(|(path, module)| {
        let (name, parent) = path.split_last()?;
        let is_single_file = parent.is_empty() && !module.file.ends_with("/mod.rs");
        (listed_layer(layers_of(parent)?, name).is_none() && !is_single_file).then(|| Violation {
            file: module.file.clone(),
            line: 1,
            rule: "module has no layer",
            detail: format!("add {name} to a table in tests/integration/architecture/mod.rs"),
        })
    });
    unlisted.collect()
}

/// For each file, its first import of each sibling at each level.
fn sibling_imports(source: &Crate) -> Vec<Import<'_>> {
    let mut imports = BTreeMap::new();
    for (own, module) in &source.modules {
        for path in &module.paths {
            for other in resolve(source, own, path, 0).map_or(Vec::new(), |found| found.modules) {
                let Some(depth) = own.iter().zip(&other).position(|(a, b)| a != b) else {
                    continue;
                };
                imports.entry((&module.file, other[..=depth].to_vec())).or_insert(Import {
                    file: &module.file,
                    line: path.line,
                    parent: own[..depth].to_vec(),
                    from: own[depth].clone(),
                    to: other[depth].clone(),
                });
            }
        }
    }
    imports.into_values().collect()
}

/// What a path leads to.
struct Resolved {
    /// Each module that re-exports or imports the name, followed by the module that the path ends
    /// in.
    modules: Vec<ModulePath>,
    is_module: bool,
}

/// Follows a path as it is written in module `own`. None if the path starts outside this crate.
fn resolve(source: &Crate, own: &ModulePath, path: &WrittenPath, hops: u8) -> Option<Resolved> {
    let (mut modules, mut current) = (Vec::new(), own.clone());
    for (at, segment) in path.segments.iter().enumerate() {
        let child = [&current[..], std::slice::from_ref(segment)].concat();
        match &**segment {
            "crate" => current.clear(),
            "super" => drop(current.pop()),
            "self" => {}
            _ if source.modules.keys().any(|known| known.starts_with(&child)) => current = child,
            _ => match look_up_import(source, &current, segment, hops) {
                Some(mut found) => {
                    modules.push(std::mem::replace(&mut current, found.modules.pop()?));
                    modules.extend(found.modules);
                    if !found.is_module {
                        modules.push(current);
                        return Some(Resolved { modules, is_module: false });
                    }
                }
                None if at == 0 => return None,
                None => {
                    modules.push(current);
                    return Some(Resolved { modules, is_module: false });
                }
            },
        }
    }
    modules.push(current);
    Some(Resolved { modules, is_module: true })
}

/// Resolves the `use` that brings `name` into module `own`. Returns None if there is no such `use`,
/// or if it refers to another crate.
fn look_up_import(source: &Crate, own: &ModulePath, name: &str, hops: u8) -> Option<Resolved> {
    // The limit on hops stops an endless search. For example, `use tempfile::tempfile` seems to
    // refer to itself.
    let module = source.modules.get(own).filter(|_| hops < 6)?;
    let bound_as = |name| module.paths.iter().filter(move |path| path.binding.as_deref() == name);
    if let Some(path) = bound_as(Some(name)).next() {
        return resolve(source, own, path, hops + 1);
    }
    bound_as(Some("*")).find_map(|glob| {
        let origin = resolve(source, own, glob, hops + 1)?.modules.pop()?;
        if source.modules.get(&origin)?.items.iter().any(|item| item == name) {
            return Some(Resolved { modules: vec![origin], is_module: false });
        }
        look_up_import(source, &origin, name, hops + 1)
    })
}

/// The shortest chain of siblings that starts with `first` and returns to the importing module.
fn shortest_circle<'a>(imports: &'a [Import], first: &'a Import) -> Option<Vec<&'a str>> {
    let mut chains = VecDeque::from([vec![&*first.from, &*first.to]]);
    let mut seen = vec![&first.to];
    while let Some(chain) = chains.pop_front() {
        let end = chain[chain.len() - 1];
        if end == first.from {
            return Some(chain);
        }
        for next in imports.iter().filter(|next| next.parent == first.parent && next.from == end) {
            if !seen.contains(&&next.to) {
                seen.push(&next.to);
                chains.push_back([&chain[..], &[&*next.to]].concat());
            }
        }
    }
    None
}
