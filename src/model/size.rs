//! Sizes of disks and memory.

use std::fmt;
use std::str::FromStr;

/// A size that the user wrote with a unit. It is rounded up to whole MiB, because clouds need that
/// for disks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(u64);

const MIB: u64 = 1 << 20;

impl ByteSize {
    pub const fn gibibytes(count: u64) -> Self {
        Self(count << 30)
    }

    pub fn at_least(bytes: u64) -> Self {
        Self(bytes.div_ceil(MIB).saturating_mul(MIB))
    }

    pub fn bytes(self) -> u64 {
        self.0
    }
}

impl FromStr for ByteSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("`{text}` is not a size; write it like 512MiB, 20GiB or 1.5TiB");
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).ok_or_else(invalid)?);
        let unit: u64 = match unit.to_ascii_lowercase().as_str() {
            "m" | "mi" | "mib" => MIB,
            "g" | "gi" | "gib" => 1 << 30,
            "t" | "ti" | "tib" => 1 << 40,
            "mb" => 1_000_000,
            "gb" => 1_000_000_000,
            "tb" => 1_000_000_000_000,
            _ => return Err(invalid()),
        };
        let number: f64 = number.trim().parse().map_err(|_| invalid())?;
        let mebibytes = (number * unit as f64 / MIB as f64).ceil() as u64;
        mebibytes.checked_mul(MIB).filter(|&bytes| bytes > 0).map(Self).ok_or_else(invalid)
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 / MIB {
            mebibytes if mebibytes % 1024 == 0 => write!(f, "{}GiB", mebibytes / 1024),
            mebibytes => write!(f, "{mebibytes}MiB"),
        }
    }
}

spelled_as_text!(ByteSize, {"type": "string", "pattern": "^[0-9.]+ ?[MGTmgt][Ii]?[Bb]?$"});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_need_a_unit_and_round_up() {
        for (text, shown) in
            [("20G", "20GiB"), ("1.5 GiB", "1536MiB"), ("1GB", "954MiB"), ("1t", "1024GiB")]
        {
            assert_eq!(text.parse::<ByteSize>().unwrap().to_string(), shown);
        }
        for text in ["20", "G", "0G", "-1G", "1,5G", "20X", "99999999999999999999T"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }
}
