//! The `--to` flag, and the flags that providers add to `publish` and `images`.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::provider::{self, Flags, ImageCommand};
use crate::publish;

const HEADING: &str = "Targets";

/// `Args` is implemented by hand, because the flags depend on the list of providers. `IS_PUBLISH`
/// adds the flags that only `publish` takes.
pub struct TargetFlags<const IS_PUBLISH: bool> {
    pub to: Vec<String>,
    pub providers: Flags,
}

pub type PublishTargetFlags = TargetFlags<true>;
pub type ImagesTargetFlags = TargetFlags<false>;

impl<const IS_PUBLISH: bool> TargetFlags<IS_PUBLISH> {
    const COMMAND: ImageCommand =
        if IS_PUBLISH { ImageCommand::Publish } else { ImageCommand::Images };
}

impl<const IS_PUBLISH: bool> Args for TargetFlags<IS_PUBLISH> {
    fn augment_args(command: Command) -> Command {
        let help = format!(
            "The name of a target in the project, or a type of target ({}); repeatable \
             [default: all of the project's targets]",
            publish::bare_types().join(", ")
        );
        let to = Arg::new("to")
            .long("to")
            .value_name("TARGET")
            .value_delimiter(',')
            .action(ArgAction::Append)
            .help(help);
        let provider_flags =
            provider::TYPES.iter().flat_map(|provider_type| provider_type.flags(Self::COMMAND));
        command.args(
            [to].into_iter()
                .chain(provider_flags)
                .map(|arg| arg.help_heading(HEADING).display_order(None)),
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const IS_PUBLISH: bool> FromArgMatches for TargetFlags<IS_PUBLISH> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let to = matches.get_many("to").into_iter().flatten().cloned().collect();
        Ok(Self { to, providers: Flags::new(Self::COMMAND, matches.clone()) })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
