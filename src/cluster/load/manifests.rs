//! Reads the files of `cluster.manifests`.

use std::collections::HashSet;

use crate::cluster::desired::NodeList;
use crate::error::{self, Error, Result};
use crate::project::Project;
use crate::secret::Secret;
use crate::sops::{self, Decryption};
use crate::talos::config::manifest_name;

pub async fn read(
    project: &Project,
    node_list: &NodeList<'_>,
    decryption: Decryption,
) -> Result<Vec<(String, Secret)>> {
    let (mut manifests, mut names) = (Vec::new(), HashSet::new());
    for path in &node_list.spec.manifests {
        let name = path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .trim_end_matches(".sops")
            .to_owned();
        let text = match names.insert(manifest_name(&name)) {
            true => {
                sops::open(&project.dir().join(path), decryption).await.map(|opened| opened.text)
            }
            false => Err(Error::input(format!("two manifests are called `{name}`"))
                .hint("rename one of the files")),
        };
        manifests.push(
            text.map(|text| (name, Secret::new(text)))
                .map_err(|error| error.at(node_list.locate(&["manifests"]))),
        );
    }
    error::all(manifests)
}
