//! The AWS provider. It writes a disk straight into an EBS snapshot, and registers that as an AMI.
//! So it needs no bucket and no role.

mod account;
mod api;
mod credentials;
mod ec2;
mod keys;
mod login;
mod profiles;
mod snapshot;
mod store;
mod upload;

use std::rc::Rc;

use schemars::{JsonSchema, SchemaGenerator};

use self::account::Account;
use self::keys::{AwsSpec, TargetFlags};
use super::addons::Preset;
use super::flags::{ImageCommand, NoFlags};
use super::images::{ImageAccount, ImageProvider, ImageScope};
use super::machines::MachineProvider;
use super::nodes::NodeProvider;
use super::traits::{KeySchemas, ParseContext, Provider, ProviderType};
use crate::error::Result;
use crate::project::Starter;
use crate::secret;
use crate::yaml::Document;

pub struct Aws;

impl ProviderType for Aws {
    fn name(&self) -> &'static str {
        "aws"
    }

    fn schemas(&self, generator: &mut SchemaGenerator) -> KeySchemas {
        KeySchemas { target: AwsSpec::json_schema(generator), machine: None }
    }

    fn flags(&self, command: ImageCommand) -> Vec<clap::Arg> {
        command.args::<TargetFlags, NoFlags>()
    }

    fn parse(&self, keys: &Document, context: &ParseContext) -> Result<Rc<dyn Provider>> {
        let (flags, NoFlags {}) = context.flags.get()?;
        Ok(Rc::new(keys.decode::<AwsSpec>()?.with_flags(flags)))
    }

    fn is_in_environment(&self) -> bool {
        ["AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"]
            .into_iter()
            .any(|name| secret::env(name).is_some())
    }

    fn starter(&self) -> Option<Starter> {
        None
    }

    fn presets(&self) -> &'static [Preset] {
        &[]
    }
}

impl Provider for AwsSpec {
    fn images(&self) -> Option<&dyn ImageProvider> {
        Some(self)
    }

    fn nodes(&self) -> Option<&dyn NodeProvider> {
        None
    }

    fn machines(&self) -> Option<&dyn MachineProvider> {
        None
    }
}

impl ImageProvider for AwsSpec {
    fn account(&self, _: &ImageScope) -> Result<Box<dyn ImageAccount>> {
        Ok(Box::new(Account::new(self)?))
    }
}
