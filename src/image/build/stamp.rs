//! Stamps record what each output was made from. With one, a build can tell that the output is up
//! to date without reading it.

use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::plan::{Input, Job, Method};
use crate::error::{IoContext, Result};
use crate::files::Access;
use crate::http::Url;
use crate::image::cache::{OUTPUTS, Record};
use crate::image::factory::Network;
use crate::image::{Fetcher, Source};
use crate::model::Fingerprint;

/// Increase this whenever a change makes the same job write different bytes.
const RECIPE_REVISION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stamp {
    output: String,
    state: String,
    recipe: String,
    url: Url,
    content: Fingerprint,
    /// False in the stamps of talosimg 0.1, which did not check a download's structure.
    #[serde(default)]
    checked: bool,
}

impl Record for Stamp {
    const FOLDER: &str = OUTPUTS;

    fn key(&self) -> &str {
        &self.output
    }

    fn access(&self) -> Access {
        Access::Umask
    }
}

/// Returns a text that changes whenever the file does. It uses the change time, because no program
/// can set that back.
fn state(path: &Path) -> Result<String> {
    let file = fs::metadata(path).cannot("read", path)?;
    Ok(format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

fn key(output: &Path) -> Result<String> {
    Ok(fs::canonicalize(output).cannot("find", output)?.display().to_string())
}

/// Describes everything that decides what `job` writes, except the downloaded bytes.
pub fn recipe(fetcher: &Fetcher, job: &Job) -> Result<String> {
    let input = match &job.input {
        Input::Asset(asset) => asset.url(&fetcher.factory).into(),
        Input::File(path) => format!("{} {}", key(path)?, state(path)?),
    };
    Ok(format!("{RECIPE_REVISION} {input} {} {:?}", job.format, job.method))
}

/// If `output` is up to date, returns what it was made from.
pub fn current(fetcher: &Fetcher, job: &Job, output: &Path) -> Option<Source> {
    let mut stamp: Stamp = fetcher.cache.get(&key(output).ok()?)?;
    let expected = job.asset().and_then(|asset| fetcher.expected(asset));
    let is_current = fetcher.factory.network != Network::Refresh
        && stamp.state == state(output).ok()?
        && stamp.recipe == recipe(fetcher, job).ok()?
        && expected.is_none_or(|content| content == stamp.content);
    if is_current
        && !stamp.checked
        && let Some(asset) = job.asset().filter(|_| job.method == Method::Copy)
    {
        asset.kind().check(&mut BufReader::new(File::open(output).ok()?), None).ok()?;
        stamp.checked = true;
        fetcher.cache.put(&stamp).ok();
    }
    is_current.then_some(Source { url: stamp.url, content: stamp.content, cached: true })
}

/// Whether `output` exists, and either talosimg did not write it or it has changed since.
pub fn is_foreign(fetcher: &Fetcher, output: &Path) -> bool {
    let (Ok(key), Ok(state)) = (key(output), state(output)) else { return false };
    fetcher.cache.get::<Stamp>(&key).is_none_or(|stamp| stamp.state != state)
}

pub fn record(fetcher: &Fetcher, recipe: String, output: &Path, source: &Source) -> Result<()> {
    let (url, content) = (source.url.clone(), source.content);
    let (output, state) = (key(output)?, state(output)?);
    fetcher.cache.put(&Stamp { output, state, recipe, url, content, checked: true })
}
