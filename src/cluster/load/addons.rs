//! Reads the values and local charts that add-ons name.

use std::path::Path;

use crate::cluster::desired::NodeList;
use crate::cluster::desired::addons::{AddonFiles, Addons, LocalChart};
use crate::error::{Error, IoContext, Problems, Result};
use crate::model::Digest;
use crate::project::Project;
use crate::sops;
use crate::yaml::{Document, Value};

/// Returns the files that could be read, and the errors of the others.
pub async fn read<'a>(
    addons: &Addons<'a>,
    node_list: &NodeList<'_>,
) -> (AddonFiles<'a>, Result<()>) {
    let (project, mut files, mut problems) =
        (node_list.project, AddonFiles::default(), Problems::default());
    for addon in addons.iter() {
        let located = |error: Error| error.at(node_list.locate(&["addons", addon.name]));
        let chart = Some(addon.chart()).filter(|chart| chart.is_local());
        let chart = chart.and_then(|chart| {
            problems.keep(local_chart(project.dir(), &chart.chart).map_err(located))
        });
        files.charts.extend(chart.map(|chart| (addon.name, chart)));
        let values = problems.keep(values(project, addon.name).await.map_err(located));
        files.values.extend(values.flatten().map(|values| (addon.name, values)));
    }
    (files, problems.finish())
}

fn local_chart(dir: &Path, chart: &str) -> Result<LocalChart> {
    let path = std::path::absolute(dir.join(chart)).cannot("find", dir)?;
    if !path.is_file() && !path.join("Chart.yaml").is_file() {
        return Err(Error::input(format!("there is no chart at {}", dir.join(chart).display()))
            .hint("give a folder or archive, an oci:// reference, or a name with its `repo`"));
    }
    Ok(LocalChart { digest: digests(&path, 0)?, path: path.display().to_string() })
}

async fn values(project: &Project, addon: &str) -> Result<Option<Value>> {
    let values = match project.document.value(&["cluster", "addons", addon, "values"]) {
        Some(Value::String(name)) => {
            let path = project.dir().join(name);
            Document::parse_all(&path, sops::read(&path).await?)?
                .first()
                .and_then(|document| document.value(&[]))
        }
        inline => inline,
    };
    match values {
        None | Some(Value::Null) => Ok(None),
        Some(Value::Map(_)) => Ok(values),
        Some(_) => Err(Error::input(format!("the values of {} are not a map", addon))
            .hint("give a file's path, or the values themselves")),
    }
}

fn digests(path: &Path, depth: usize) -> Result<String> {
    // The depth is limited, because symbolic links can form a loop.
    if !path.is_dir() || depth > 16 {
        return Ok(Digest::of(std::fs::read(path).cannot("read", path)?).to_string());
    }
    let entries = std::fs::read_dir(path).cannot("read", path)?;
    let names: std::io::Result<Vec<_>> = entries.map(|entry| Ok(entry?.file_name())).collect();
    let mut names = names.cannot("read", path)?;
    names.retain(|name| name != ".git");
    names.sort();
    names
        .iter()
        .map(|name| Ok(format!("{}({})", name.display(), digests(&path.join(name), depth + 1)?)))
        .collect()
}
