//! Refuses a VM that does not suit its image. This file does no I/O.

use super::desired::DesiredVm;
use crate::error::{Error, Result};

impl DesiredVm<'_> {
    pub fn validate(&self) -> Result<()> {
        if self.image.needs_uefi && !self.is_uefi() {
            return Err(
                Error::input("its image boots only with UEFI").hint("remove `firmware: bios`")
            );
        }
        if self.machine.reports_address && !self.image.has_guest_agent {
            return Err(Error::input(
                "it has no address, and its image has no guest agent to report one",
            )
            .hint("give its pool an `ipRange`, or its image the extension qemu-guest-agent"));
        }
        Ok(())
    }
}
