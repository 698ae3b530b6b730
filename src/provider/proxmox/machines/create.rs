//! Making a node's VM exactly once, although a VMID cannot be reserved.

use std::cell::Cell;

use serde_json::Value;

use super::Vms;
use super::desired::Design;
use super::vm::{Vm, until_done};
use crate::error::{Error, Result};
use crate::provider::proxmox::api::{self, ApiError};

/// The Proxmox CSI driver's volumes belong to it, and would go with a VM of that id.
const CSI_OWNER: u64 = 9999;
const MOST_TRIES: usize = 1000;

impl Vms {
    /// Returns its VMID.
    pub(super) async fn create(&self, design: &Design<'_>) -> Result<u64> {
        let (api, host) = (&self.cluster.api, design.machine.place.as_ref());
        // The id that was last asked for, which may have become ours unheard.
        let tried = Cell::new(None);
        until_done("a new VM", async || {
            if let Some(vmid) = tried.get() {
                let vm = Vm { api, host, vmid };
                match vm.settings(false).await? {
                    Some(found) if found.contains_key("lock") && !found.contains_key("name") => {
                        return Err(ApiError::busy(format!("VM {vmid} is still being made")));
                    }
                    Some(found)
                        if vm.mark_in(&found).is_some_and(|mark| {
                            mark.is_of(&self.owner) && mark.node == design.machine.name
                        }) =>
                    {
                        return Ok(true);
                    }
                    _ => tried.set(None),
                }
            }
            let turn = api.allocating.lock().await;
            let vmid = self.free_vmid(design).await?;
            tried.set(Some(vmid));
            let started =
                api.post_once(&format!("/nodes/{host}/qemu"), &design.creation(vmid)).await;
            drop(turn);
            match started {
                // Someone else was quicker, and their restore is not ours to wait for.
                Err(error) if error.says("already exists") => tried.set(None),
                started => api.finish_any(started?).await?,
            }
            Ok(false)
        })
        .await?;
        tried.get().ok_or_else(|| Error::failed("no VM was made"))
    }

    pub(super) async fn is_free(&self, vmid: u64) -> Result<bool> {
        match self
            .cluster
            .api
            .read::<Value>("/cluster/nextid", serde_json::json!({"vmid": vmid}))
            .await
        {
            Err(error) if error.says("already exists") => Ok(false),
            answer => Ok(answer.map(|_| true)?),
        }
    }

    async fn free_vmid(&self, design: &Design<'_>) -> Result<u64> {
        let (machine, none) = (design.machine, || Error::failed("Proxmox has no free VMID"));
        let first = match machine.spec.vmid {
            Some(own) if machine.spec.has_own_vmid && !self.is_free(own.into()).await? => {
                return Err(taken(own));
            }
            Some(own) if machine.spec.has_own_vmid => return Ok(own.into()),
            Some(lowest) => lowest.into(),
            None => api::number(&self.cluster.api.read("/cluster/nextid", Value::Null).await?)
                .ok_or_else(none)?,
        };
        let is_promised = |vmid: u64| {
            design.order.machines.iter().any(|other| {
                other.spec.has_own_vmid && other.spec.vmid.map(u64::from) == Some(vmid)
            })
        };
        for vmid in
            (first..).take(MOST_TRIES).filter(|&vmid| vmid != CSI_OWNER && !is_promised(vmid))
        {
            if machine.spec.vmid.is_none() && vmid == first || self.is_free(vmid).await? {
                return Ok(vmid);
            }
        }
        Err(none())
    }
}

pub(super) fn taken(vmid: u32) -> Error {
    Error::input(format!("VMID {vmid} is taken")).hint("choose another, or leave `vmid` out")
}
