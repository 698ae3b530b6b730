//! Creates a node's VM exactly once, although Proxmox cannot reserve a VMID.

use std::cell::Cell;

use serde_json::Value;

use super::VmInventory;
use super::desired::DesiredVm;
use super::vm::{Vm, until_done};
use crate::error::{Error, Result};
use crate::provider::proxmox::api::{self, ApiError};

/// The Proxmox CSI driver makes this VMID the owner of its volumes. No node may use the id, because
/// destroying its VM would destroy those volumes too.
const CSI_VMID: u64 = 9999;
const MAX_VMID_TRIES: usize = 1000;

impl VmInventory {
    /// Creates the VM without disks, and returns its VMID.
    pub(super) async fn create(&self, desired: &DesiredVm<'_>) -> Result<u64> {
        let (api, host) = (&self.cluster.api, desired.machine.place.as_ref());
        // The VMID of the last attempt. That attempt may have created the VM even if its reply was
        // lost.
        let last_vmid = Cell::new(None);
        until_done("a new VM", async || {
            if let Some(vmid) = last_vmid.get() {
                let vm = Vm { api, host, vmid };
                match vm.settings(false).await? {
                    Some(actual) if actual.contains_key("lock") && !actual.contains_key("name") => {
                        return Err(ApiError::busy(format!("VM {vmid} is still being made")));
                    }
                    Some(actual)
                        if vm.mark_in(&actual).is_some_and(|mark| {
                            mark.belongs_to(&self.owner) && mark.node == desired.machine.name
                        }) =>
                    {
                        return Ok(true);
                    }
                    _ => last_vmid.set(None),
                }
            }
            let vmid_guard = api.vmid_lock.lock().await;
            let vmid = self.free_vmid(desired).await?;
            last_vmid.set(Some(vmid));
            let started = api
                .post_once(
                    &format!("/nodes/{host}/qemu"),
                    &desired.create_parameters(vmid, self.given_up.clone()),
                )
                .await;
            drop(vmid_guard);
            match started {
                // Someone else took the VMID first. Their task may be a long restore, so try
                // another id and do not wait for it.
                Err(error) if error.mentions("already exists") => last_vmid.set(None),
                started => api.wait_if_task(started?).await?,
            }
            Ok(false)
        })
        .await?;
        last_vmid.get().ok_or_else(|| Error::failed("no VM was made"))
    }

    pub(super) async fn is_free(&self, vmid: u64) -> Result<bool> {
        match self
            .cluster
            .api
            .read::<Value>("/cluster/nextid", serde_json::json!({"vmid": vmid}))
            .await
        {
            Err(error) if error.mentions("already exists") => Ok(false),
            answer => Ok(answer.map(|_| true)?),
        }
    }

    /// Returns the node's own `vmid` if it sets one. Otherwise returns the first free id that no
    /// other node asks for.
    async fn free_vmid(&self, desired: &DesiredVm<'_>) -> Result<u64> {
        let (machine, no_free_vmid) =
            (desired.machine, || Error::failed("Proxmox has no free VMID"));
        let first = match machine.spec.vmid {
            Some(exact) if machine.spec.has_own_vmid && !self.is_free(exact.into()).await? => {
                return Err(vmid_taken_error(exact));
            }
            Some(exact) if machine.spec.has_own_vmid => return Ok(exact.into()),
            Some(lowest) => lowest.into(),
            None => api::number(&self.cluster.api.read("/cluster/nextid", Value::Null).await?)
                .ok_or_else(no_free_vmid)?,
        };
        // A VM with the id of one that was given up would count as stale.
        let is_reserved = |vmid: u64| {
            self.given_up.contains(&vmid)
                || desired.target.machines.iter().any(|other| {
                    other.spec.has_own_vmid && other.spec.vmid.map(u64::from) == Some(vmid)
                })
        };
        for vmid in
            (first..).take(MAX_VMID_TRIES).filter(|&vmid| vmid != CSI_VMID && !is_reserved(vmid))
        {
            if machine.spec.vmid.is_none() && vmid == first || self.is_free(vmid).await? {
                return Ok(vmid);
            }
        }
        Err(no_free_vmid())
    }
}

pub(super) fn vmid_taken_error(vmid: u32) -> Error {
    Error::input(format!("VMID {vmid} is taken")).hint("choose another, or leave `vmid` out")
}
