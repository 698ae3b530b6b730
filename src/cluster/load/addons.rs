//! Reads the values and local charts that add-ons name.

use std::path::Path;

use crate::cluster::desired::addons::{AddonFiles, LocalChart};
use crate::cluster::desired::{NodeList, Sources, Variables};
use crate::error::{Error, IoContext, Problems, Result};
use crate::model::Digest;
use crate::talos::config::Cluster;
use crate::yaml::{Document, Value, variables};
use crate::{progress, sops};

/// Returns the files that could be read, and the errors of the others.
pub async fn read<'a>(
    sources: &Sources<'a>,
    node_list: &NodeList<'_>,
    cluster: &Cluster,
) -> (AddonFiles<'a>, Result<()>) {
    let (project, mut files, mut problems) =
        (node_list.project, AddonFiles::default(), Problems::default());
    for addon in sources.addons.iter() {
        let located = |error: Error| error.at(node_list.locate(&["addons", addon.name]));
        let chart = Some(addon.chart()).filter(|chart| chart.is_local());
        let chart = chart.and_then(|chart| {
            problems.keep(local_chart(project.dir(), &chart.chart).map_err(located))
        });
        files.charts.extend(chart.map(|chart| (addon.name, chart)));
        let values =
            problems.keep(values(sources, cluster, addon.name, &mut files).await.map_err(located));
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

async fn values<'a>(
    sources: &Sources<'_>,
    cluster: &Cluster,
    addon: &'a str,
    files: &mut AddonFiles<'a>,
) -> Result<Option<Value>> {
    let Sources { project, variables, decryption, .. } = sources;
    let mut written = project.document.child(&["cluster", "addons", addon, "values"]);
    if let Some(Value::String(name)) = written.as_ref().and_then(|inline| inline.value(&[])) {
        let path = project.dir().join(name);
        let opened = sops::open(&path, *decryption).await?;
        files.encrypted.extend(opened.was_encrypted.then_some(addon));
        written = opened.documents(&path)?.into_iter().next();
    }
    written.iter().for_each(|values| warn_of_placeholders(values, variables.are_declared()));
    if variables.are_declared() {
        let built_in = Variables::of_cluster(cluster);
        let mut filler = variables.filler(&built_in, &[]);
        written = written.map(|values| filler.fill(&values)).transpose()?;
        files.encrypted.extend((!filler.secrets.is_empty()).then_some(addon));
    }
    let values = written.and_then(|values| values.value(&[]));
    match values {
        None | Some(Value::Null) => Ok(None),
        Some(Value::Map(_)) => Ok(values),
        Some(_) => Err(Error::input(format!("the values of {} are not a map", addon))
            .hint("give a file's path, or the values themselves")),
    }
}

/// Charts expand `{{ ... }}` in their values, so only `${...}` gets a warning.
fn warn_of_placeholders(values: &Document, has_variables: bool) {
    let (all, _) = values.as_written();
    for text in
        all.leaves().into_iter().filter_map(Value::as_str).filter(|text| !text.contains("{{"))
    {
        if let Some((_, hint)) = variables::leftover(text, has_variables) {
            let warning = Error::input("a placeholder goes to the chart as it stands");
            progress::warn_once(warning.at(values.search(&[], Some(text))).hint(hint));
        }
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
