//! Controls a machine with the user's `ipmitool`.

use std::ffi::OsString;
use std::time::Duration;

use super::{PowerState, Switch};
use crate::error::{Error, Kind, Result};
use crate::model::Address;
use crate::process::Program;
use crate::project::{FirmwareMode, PowerSpec};
use crate::secret::Secret;

const PORT: u16 = 623;
const IPMITOOL: Program = Program {
    name: "ipmitool",
    install_hint: "install it to use `power` of type ipmi",
    deadline: Duration::from_secs(60),
    harmless_exit: None,
};

pub struct Ipmi {
    options: Vec<String>,
    password: Secret,
    firmware: FirmwareMode,
}

pub fn parse_address(text: &str) -> Result<Address> {
    let without_port = text.parse().map(|host| Address { host, port: PORT });
    without_port
        .or_else(|_| text.parse())
        .map_err(|why: String| Error::input(why).hint("give the BMC as HOST or HOST:PORT"))
}

impl Ipmi {
    pub fn new(address: &str, username: &str, password: Secret, spec: &PowerSpec) -> Result<Self> {
        let Address { host, port } = parse_address(address)?;
        let options = [
            ("-I", Some("lanplus".into())),
            ("-H", Some(host.to_string())),
            ("-p", Some(port.to_string())),
            ("-U", Some(username.into())),
            ("-C", spec.cipher_suite.map(|suite| suite.to_string())),
            // The default is to wait for minutes on a BMC that is not there.
            ("-N", Some("2".into())),
            ("-R", Some("2".into())),
        ];
        let options = options.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?]));
        Ok(Self {
            options: options.flatten().collect(),
            password,
            firmware: spec.firmware.unwrap_or(FirmwareMode::Uefi),
        })
    }

    async fn run(&self, command: &str) -> Result<String> {
        // `-E` reads the password from the environment, where other users cannot see it.
        let words = self.options.iter().map(String::as_str).chain(["-E"]).chain(command.split(' '));
        let args = Vec::from_iter(words.map(OsString::from));
        let variables = ["IPMITOOL_PASSWORD", "IPMI_PASSWORD"].map(|name| (name, &self.password));
        IPMITOOL.output_with_secrets(&args, &variables).await.map_err(|error| match error.kind {
            Kind::Failed => error.hint(
                "check the address, the user and the password, and that IPMI over LAN is on; an older \
                 BMC may need `cipherSuite: 3`",
            ),
            _ => error,
        })
    }

    pub async fn state(&self) -> Result<PowerState> {
        Ok(match self.run("chassis power status").await?.split_whitespace().last() {
            Some("on") => PowerState::On,
            Some("off") => PowerState::Off,
            _ => PowerState::Unknown,
        })
    }

    pub async fn switch(&self, switch: Switch, netboots: bool) -> Result<()> {
        if netboots {
            // `chassis bootdev` drops the UEFI flag in some versions of ipmitool, so this is raw.
            let flags = if self.firmware == FirmwareMode::Uefi { "0xa0" } else { "0x80" };
            self.run(&format!("raw 0x00 0x08 0x05 {flags} 0x04 0x00 0x00 0x00")).await?;
        }
        let verb = match switch {
            Switch::On => "on",
            Switch::Off => "off",
            Switch::Cycle => "cycle",
        };
        self.run(&format!("chassis power {verb}")).await.map(drop)
    }
}
