//! Reads `vars`, `varsFrom` and `varsFromEnv`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::cluster::desired::{NodeList, Variables};
use crate::error::{self, Error, Location, Problems, Result};
use crate::secret;
use crate::sops::{self, Decryption};
use crate::yaml::variables::{self, Scope, Variable};
use crate::yaml::{Document, Value};

const KEYS: [&str; 3] = ["vars", "varsFrom", "varsFromEnv"];

pub async fn read(node_list: &NodeList<'_>, decryption: Decryption) -> Result<Variables> {
    let (project, spec) = (node_list.project, node_list.spec);
    let mut levels = vec![(Vec::new(), &spec.vars_from)];
    for (pool_name, pool) in &spec.pools {
        let path = vec!["pools", pool_name.as_ref()];
        let nodes = pool
            .nodes
            .iter()
            .map(|(name, node)| ([&path[..], &["nodes", name.as_ref()]].concat(), &node.vars_from));
        levels.extend(nodes.chain([(path.clone(), &pool.vars_from)]));
    }
    let (mut variables, mut problems) = (Variables::default(), Problems::default());
    let mut files: HashMap<PathBuf, Result<Scope>> = HashMap::new();
    for (path, vars_from) in levels {
        let key = |key| [&["cluster"], &path[..], &[key]].concat();
        if KEYS.iter().all(|own| project.document.locate_key(&key(own)).is_none()) {
            continue;
        }
        let mut scope = Scope::new();
        for file in vars_from.0.iter().map(|file| project.dir().join(file)) {
            if !files.contains_key(&file) {
                files.insert(file.clone(), of_file(&file, decryption).await);
            }
            let own = files[&file]
                .clone()
                .map_err(|error| error.at(project.document.locate(&key("varsFrom"))));
            scope.extend(problems.keep(own).unwrap_or_default());
        }
        let inline = project
            .document
            .child(&key("vars"))
            .map(|map| of_map(&map, |_, value| Variable::of(value, false)));
        scope.extend(problems.keep(inline.transpose()).flatten().unwrap_or_default());
        if path.is_empty() {
            problems.keep(add_environment(node_list, &mut scope, decryption));
        }
        variables.0.insert(path.iter().map(ToString::to_string).collect(), scope);
    }
    problems.finish().map(|()| variables)
}

fn check_name(name: &str, place: Option<Location>) -> Result<()> {
    let hint = match name.split_once('.') {
        _ if !variables::is_name(name) => "use letters, digits and `_`, and start with a letter",
        Some(("node" | "cluster", _)) => "names that start with `node.` or `cluster.` are built in",
        _ => return Ok(()),
    };
    Err(Error::input(format!("`{name}` cannot be the name of a variable")).at(place).hint(hint))
}

fn of_map(map: &Document, variable: impl Fn(&str, Document) -> Variable) -> Result<Scope> {
    let entries = map.children(&[]).into_iter().map(|(name, value)| {
        check_name(&name, map.locate_key(&[&name]))?;
        Ok((name.clone(), variable(&name, value)))
    });
    error::all(entries).map(Scope::from_iter)
}

async fn of_file(path: &Path, decryption: Decryption) -> Result<Scope> {
    let opened = sops::open(path, decryption).await?;
    let mut scope = Scope::new();
    for document in opened.documents(path)? {
        if !matches!(document.value(&[]), Some(Value::Map(_))) {
            return Err(Error::input(format!("{} is not a map of variables", path.display()))
                .at(document.locate(&[]))
                .hint("write one `NAME: value` on each line"));
        }
        scope.extend(of_map(&document, |name, value| match opened.is_unread {
            true => Variable::unread(name, value),
            false => Variable::of(value, opened.was_encrypted),
        })?);
    }
    Ok(scope)
}

/// The environment often holds a job's secrets, so its values are redacted too.
fn add_environment(node_list: &NodeList, scope: &mut Scope, decryption: Decryption) -> Result<()> {
    let added = node_list.spec.vars_from_env.0.iter().map(|name| {
        check_name(name, node_list.locate(&["varsFromEnv"]))?;
        let variable = match secret::env(name) {
            Some(value) => Variable::untyped(value),
            None if scope.contains_key(name) => return Ok(()),
            None if decryption == Decryption::Off => Variable::text(format!("${{{name}}}"), false),
            None => Variable::missing(
                Error::input(format!("the environment variable {name} is not set"))
                    .hint("set it, or give it a default in `vars`"),
            ),
        };
        scope.insert(name.clone(), variable);
        Ok(())
    });
    error::all(added).map(drop)
}
