//! Switches physical machines on and off, through Redfish, IPMI or Wake-on-LAN.

mod ipmi;
mod redfish;
mod wake_on_lan;

use std::fmt;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use self::ipmi::Ipmi;
use self::redfish::Redfish;
use self::wake_on_lan::WakeOnLan;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::model::Mac;
use crate::project::{PowerKind, PowerSpec};
use crate::secret::Secret;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PowerState {
    On,
    Off,
    /// Wake-on-LAN gets no reply, and a BMC may be between two states.
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Switch {
    On,
    Off,
    /// Resets a machine that is on, and switches on one that is off.
    Cycle,
}

pub enum Controller {
    Redfish(Redfish),
    Ipmi(Ipmi),
    WakeOnLan(WakeOnLan),
}

/// What a controller needs besides the node's `power` keys.
pub struct Surroundings<'a> {
    /// The folder that the keys' paths start from.
    pub dir: &'a Path,
    pub password: Option<Secret>,
    pub macs: &'a [Mac],
    /// The broadcast address of the machines' LAN.
    pub broadcast: Ipv4Addr,
}

/// Finds the keys that cannot work. It does no I/O.
pub fn check(spec: &PowerSpec, macs: &[Mac]) -> Result<PowerKind> {
    let refuse =
        |message: &str, hint: &str| Err(Error::input(format!("`power` {message}")).hint(hint));
    let Some(kind) = spec.kind else {
        return refuse("has no `type`", "choose redfish, ipmi or wol");
    };
    let (has_bmc, is_redfish) = (kind != PowerKind::Wol, kind == PowerKind::Redfish);
    let keys = [
        ("username", spec.username.is_some(), has_bmc),
        ("passwordEnv", spec.password_env.is_some(), has_bmc),
        ("passwordFile", spec.password_file.is_some(), has_bmc),
        ("firmware", spec.firmware.is_some(), has_bmc),
        ("ca", spec.ca.is_some(), is_redfish),
        ("fingerprint", spec.fingerprint.is_some(), is_redfish),
        ("system", spec.system.is_some(), is_redfish),
        ("cipherSuite", spec.cipher_suite.is_some(), kind == PowerKind::Ipmi),
    ];
    if let Some((key, ..)) = keys.iter().find(|(_, is_set, is_used)| *is_set && !is_used) {
        return refuse(&format!("has `{key}`, which its type does not use"), "remove that key");
    }
    match (kind, spec.address.as_deref()) {
        _ if spec.ca.is_some() && spec.fingerprint.is_some() => {
            refuse("has both `ca` and `fingerprint`", "keep one")
        }
        _ if spec.password_env.is_some() && spec.password_file.is_some() => {
            refuse("has both `passwordEnv` and `passwordFile`", "keep one")
        }
        _ if spec.password_env.as_ref().is_some_and(|name| name.starts_with('$')) => {
            refuse("has a `$` in `passwordEnv`", "write only the variable's name")
        }
        (PowerKind::Wol, _) if macs.is_empty() => {
            refuse("of type wol needs the node's `mac`", "add it to the node")
        }
        (PowerKind::Wol, address) => {
            address.map(wake_on_lan::parse_address).transpose().map(|_| kind)
        }
        (_, None) => refuse("has no `address`", "give the node its BMC's address"),
        _ if spec.username.is_none() => refuse("has no `username`", "name the user on the BMC"),
        (PowerKind::Redfish, Some(address)) => redfish::parse_address(address).map(|_| kind),
        (PowerKind::Ipmi, Some(address)) => ipmi::parse_address(address).map(|_| kind),
    }
}

impl Controller {
    pub fn new(spec: &PowerSpec, around: Surroundings) -> Result<Self> {
        let (address, username) =
            (spec.address.as_deref(), spec.username.as_deref().unwrap_or_default());
        let password = around.password.unwrap_or(Secret::new(""));
        Ok(match (check(spec, around.macs)?, address.unwrap_or_default()) {
            (PowerKind::Redfish, bmc) => {
                Self::Redfish(Redfish::new(bmc, username, &password, spec, around.dir)?)
            }
            (PowerKind::Ipmi, bmc) => Self::Ipmi(Ipmi::new(bmc, username, password, spec)?),
            (PowerKind::Wol, _) => {
                Self::WakeOnLan(WakeOnLan::new(address, around.broadcast, around.macs)?)
            }
        })
    }

    pub fn kind(&self) -> PowerKind {
        match self {
            Self::Redfish(_) => PowerKind::Redfish,
            Self::Ipmi(_) => PowerKind::Ipmi,
            Self::WakeOnLan(_) => PowerKind::Wol,
        }
    }

    pub async fn state(&self) -> Result<PowerState> {
        match self {
            Self::Redfish(bmc) => bmc.state().await,
            Self::Ipmi(bmc) => bmc.state().await,
            Self::WakeOnLan(_) => Ok(PowerState::Unknown),
        }
    }

    pub fn check_can(&self, switch: Switch) -> Result<()> {
        match self {
            Self::WakeOnLan(_) if switch != Switch::On => {
                Err(Error::input("Wake-on-LAN can only switch a machine on")
                    .hint("use `talosctl shutdown` or `talosctl reboot`, or the machine's button"))
            }
            _ => Ok(()),
        }
    }

    /// Switches the machine, and waits until its BMC confirms that. With `netboots`, the next boot
    /// is from the network, where the controller can choose that.
    pub async fn switch(&self, switch: Switch, netboots: bool) -> Result<PowerState> {
        self.check_can(switch)?;
        let wanted = if switch == Switch::Off { PowerState::Off } else { PowerState::On };
        let switch = match (switch, self.state().await?) {
            (Switch::Cycle, PowerState::Off) => Switch::On,
            (Switch::On | Switch::Off, state) if state == wanted => return Ok(state),
            _ => switch,
        };
        match self {
            Self::Redfish(bmc) => bmc.switch(switch, netboots).await?,
            Self::Ipmi(bmc) => bmc.switch(switch, netboots).await?,
            Self::WakeOnLan(sender) => return sender.wake().map(|()| PowerState::Unknown),
        }
        let mut deadline =
            Deadline::minutes(2, format_args!("its BMC to report that it is {wanted}"))
                .longest_pause(Duration::from_secs(2));
        while self.state().await? != wanted {
            deadline.pause().await?;
        }
        Ok(wanted)
    }
}

impl fmt::Display for PowerState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::On => "on",
            Self::Off => "off",
            Self::Unknown => "unknown",
        })
    }
}
