//! Hetzner Cloud, where an image is a snapshot. Replies are decoded only as far as they are used,
//! and every enum is left open, because the API drops and adds fields often.

mod api;
mod builder;
mod catalogue;
mod config;
mod machines;
mod rescue;
mod snapshots;
mod sweep;

use serde::Deserialize;

use self::api::Api;
pub use self::config::token;
pub use self::sweep::{Builders, Leftover};
use super::{ImageLocation, ImageLocations, Labels};
use crate::error::{self, Error, Result};
use crate::model::is_label;
use crate::project::HetznerSpec;

const PREFIX: &str = "talosimg/";
const ROLE: &str = "talosimg/role";
/// A snapshot belongs to its project, and serves every location.
const LOCATION: &str = "global";

#[derive(Clone)]
pub struct Account {
    api: Api,
    spec: HetznerSpec,
}

#[derive(Deserialize)]
struct Named {
    id: u64,
    name: String,
    labels: Labels,
}

impl Account {
    pub fn new(spec: &HetznerSpec) -> Result<Self> {
        if !spec.rescue.disk.starts_with('/') {
            return Err(Error::input("`rescue.disk` is not an absolute path")
                .hint("it is usually /dev/sda"));
        }
        Ok(Self { api: Api::new(&config::token(spec)?)?, spec: spec.clone() })
    }

    pub fn sites(&self) -> ImageLocations {
        vec![(
            LOCATION.into(),
            Ok(ImageLocation { store: Box::new(self.clone()), derived: Vec::new() }),
        )]
    }
}

fn selector(labels: &[(&str, &str)]) -> (&'static str, String) {
    let terms: Vec<String> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    ("label_selector", terms.join(","))
}

pub fn check_labels(labels: &Labels) -> Result<()> {
    let checks = labels.iter().map(|(key, value)| {
        let is_valid = is_label(key, value) && !key.starts_with("hetzner.cloud/");
        is_valid.then_some(()).ok_or_else(|| {
            Error::input(format!("Hetzner does not take the label `{key}={value}`")).hint(
                "use up to 63 letters and digits on each side, with `-`, `_` or `.` between them",
            )
        })
    });
    error::all(checks).map(drop)
}
