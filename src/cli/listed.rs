//! Values that shells can complete.

use std::ffi::OsStr;
use std::fmt::Display;
use std::str::FromStr;

use clap::builder::{PossibleValue, TypedValueParser};

/// Offers these, and still takes every spelling that the type does.
#[derive(Clone)]
pub struct Listed<T>(pub Vec<T>);

impl<T: FromStr<Err = String> + Display + Clone + Send + Sync + 'static> TypedValueParser
    for Listed<T>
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
