//! A value parser that also lists its values for help and shell completion.

use std::ffi::OsStr;
use std::fmt::Display;
use std::str::FromStr;

use clap::builder::{PossibleValue, TypedValueParser};

/// Offers the given values, but parses with `FromStr`. Unlike clap's own list of values, it
/// therefore accepts every spelling that the type accepts.
#[derive(Clone)]
pub struct Choices<T>(pub Vec<T>);

impl<T: FromStr<Err = String> + Display + Clone + Send + Sync + 'static> TypedValueParser
    for Choices<T>
{
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<T, clap::Error> {
        str::parse::<T>.parse_ref(command, flag, text)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.0.iter().map(|value| PossibleValue::new(value.to_string()))))
    }
}
