//! Upgrades, resets and etcd's membership.

use super::calls::{CallResult, refuse};
use super::wire::{Reader, message};
use super::{Config, LanState, Node};

const UNKNOWN: u32 = 2;

impl LanState {
    /// Records a lost quorum if an etcd cluster with several voting members has no running
    /// majority.
    pub(super) fn check_quorum(&self) {
        let (nodes, clusters) = (self.nodes(), self.clusters.lock().unwrap().clone());
        for (index, cluster) in clusters.iter().enumerate() {
            let is_up = |name: &str| {
                nodes.iter().any(|node| {
                    let machine = node.machine();
                    let is_member =
                        machine.etcd == Some(index) && machine.boot.etcd_state == "Running";
                    is_member
                        && machine
                            .boot
                            .active
                            .as_ref()
                            .is_some_and(|config| config.short_hostname() == name)
                })
            };
            let mut voters = cluster.members();
            voters.retain(|member| !member.is_learner);
            let running = voters.iter().filter(|member| is_up(&member.name)).count();
            if voters.len() > 1 && running <= voters.len() / 2 {
                *self.has_lost_quorum.lock().unwrap() = true;
            }
        }
    }
}

impl Node {
    /// Handles the calls for upgrades, resets and etcd. Returns None for any other call.
    pub(super) fn day_two(&self, method: &str, request: &Reader) -> Option<CallResult> {
        let own = Some(self.machine())
            .and_then(|machine| machine.etcd.filter(|_| machine.boot.etcd_state == "Running"));
        let cluster = own.map(|index| self.lan_state.cluster(index));
        let mut machine = self.machine();
        Some(match (method, cluster) {
            ("Reset", _) if machine.fails_reset => {
                machine.boot.must_reboot = true;
                Ok(vec![message()])
            }
            ("Reset", _) => {
                assert!(
                    request.number(2) == 1 && request.number(5) == 1,
                    "that would switch it off, or wipe every disk"
                );
                (machine.saved, machine.etcd) = (None, None);
                machine.wiped = request.each(3).map(|partition| partition.text(1)).collect();
                machine.system_disk.take_if(|_| request.text(3).is_empty());
                machine.boot.must_reboot = true;
                Ok(vec![message()])
            }
            ("Upgrade", _) if machine.boot.must_reboot => {
                refuse(9, "another installation/upgrade is already in progress")
            }
            ("Upgrade", _) if !machine.can_pull => {
                refuse(UNKNOWN, "error validating installer image")
            }
            ("Upgrade", Some(cluster))
                if cluster.members().len() == 2 && request.number(2) == 0 =>
            {
                refuse(
                    UNKNOWN,
                    "error validating etcd for upgrade: etcd member count(2) is insufficient to maintain quorum if upgrade commences",
                )
            }
            ("Upgrade", _) => {
                let image = request.text(1);
                let (name, version) = image.rsplit_once(':').unwrap();
                assert_eq!(
                    request.number(2) == 1,
                    machine.minor() == 7 || version.starts_with("v1.7."),
                    "`preserve` would lose its data, or skip the etcd check"
                );
                machine.grub_args = machine.saved.as_ref().map(Config::kernel_args).unwrap();
                machine.upgrade = (!machine.ignores_installer)
                    .then(|| (version.into(), name.rsplit('/').next().unwrap().into()));
                machine.boot.must_reboot = true;
                Ok(vec![message()])
            }
            ("EtcdSnapshot", Some(_)) => {
                let data = crate::lab::disk::random_bytes("etcd", 4096 * 20);
                let whole = [&data[..], &<sha2::Sha256 as sha2::Digest>::digest(&data)].concat();
                Ok(whole.chunks(30_000).map(|chunk| message().bytes(2, chunk)).collect())
            }

            ("EtcdLeaveCluster", Some(cluster)) if cluster.members().len() == 1 => {
                refuse(UNKNOWN, "etcdserver: re-configuration failed")
            }
            ("EtcdLeaveCluster", Some(cluster)) => {
                let name = machine.boot.active.as_ref().unwrap().short_hostname();
                cluster.remove(|member| member.name == name);
                (machine.etcd, machine.boot.etcd_state) = (None, "Finished");
                Ok(vec![message()])
            }
            ("EtcdRemoveMemberByID", Some(cluster))
                if cluster.remove(|member| member.id == request.number(1)) =>
            {
                Ok(vec![message()])
            }
            ("EtcdRemoveMemberByID", Some(_)) => refuse(5, "etcdserver: member not found"),
            ("EtcdSnapshot" | "EtcdLeaveCluster" | "EtcdRemoveMemberByID", None) => {
                refuse(UNKNOWN, "error building etcd client")
            }
            _ => return None,
        })
    }
}
