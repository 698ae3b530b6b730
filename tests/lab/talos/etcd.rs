//! A control plane's etcd: its service, its quorum, and the calls for its members and its data.

use std::net::Ipv4Addr;
use std::sync::atomic::Ordering;

use sha2::{Digest, Sha256};
use tokio::time::sleep;

use super::calls::{
    CallResult, DEADLINE_EXCEEDED, FAILED_PRECONDITION, NOT_FOUND, UNKNOWN, refuse,
};
use super::control_plane::{Snapshot, forward};
use super::lifecycle::{STEP_DELAY, until};
use super::wire::{Reader, message};
use super::{Config, LanState, Node};

const DATABASE: &str = "/var/lib/etcd/member/snap/db";

/// A snapshot is the database, followed by its SHA-256.
pub fn with_checksum(database: &[u8]) -> Vec<u8> {
    [database, &Sha256::digest(database)].concat()
}

impl LanState {
    /// Whether most of the cluster's voting members run.
    pub(super) fn has_quorum(&self, index: usize) -> bool {
        let nodes = self.nodes();
        let running = Vec::from_iter(nodes.iter().filter_map(|node| {
            let machine = node.machine();
            let is_member = machine.etcd == Some(index) && machine.boot.etcd_state == "Running";
            machine
                .boot
                .active
                .as_ref()
                .filter(|_| is_member)
                .map(|config| config.short_hostname().to_owned())
        }));
        let mut voters = self.cluster(index).members();
        voters.retain(|member| !member.is_learner);
        voters.iter().filter(|member| running.contains(&member.name)).count() > voters.len() / 2
    }

    /// Records a lost quorum in each cluster that has several voting members and no quorum.
    pub(super) fn check_quorum(&self) {
        let clusters = self.clusters.lock().unwrap().clone();
        for (index, cluster) in clusters.iter().enumerate() {
            let voters = cluster.members().iter().filter(|member| !member.is_learner).count();
            cluster
                .has_lost_quorum
                .fetch_or(voters > 1 && !self.has_quorum(index), Ordering::SeqCst);
        }
    }
}

impl Node {
    /// The index of the cluster in which this node runs etcd.
    fn own_cluster(&self) -> Option<usize> {
        let machine = self.machine();
        machine.etcd.filter(|_| machine.boot.etcd_state == "Running")
    }

    pub(super) fn has_quorum(&self) -> bool {
        self.own_cluster().is_some_and(|index| self.lan_state.has_quorum(index))
    }

    /// The index of the cluster in which control planes with these secrets have a quorum.
    pub(super) fn running_cluster(&self, config: &Config) -> Option<usize> {
        self.lan_state.nodes().iter().find_map(|node| {
            let is_ours = node.machine().boot.active.as_ref()?.is_same_cluster(config);
            node.own_cluster().filter(|_| is_ours && node.has_quorum())
        })
    }

    /// Starts the cluster that a bootstrap asks for. None if the snapshot for it is missing or bad.
    fn found_cluster(&self, config: &Config) -> Option<usize> {
        let addresses =
            self.lan_state.nodes().iter().map(|node| node.machine().address()).collect();
        let Some(checks_hash) = self.machine().boot.recovery else {
            return self.lan_state.start_cluster(config, addresses, None);
        };
        let snapshot =
            self.machine().uploaded_snapshot.take().map(|bytes| Snapshot { bytes, checks_hash });
        let started = snapshot
            .and_then(|snapshot| self.lan_state.start_cluster(config, addresses, Some(snapshot)));
        if started.is_none() {
            let boot = &mut self.machine().boot;
            (boot.etcd_state, boot.etcd_failure) =
                ("Failed", Some("error recovering from the snapshot"));
        }
        started
    }

    pub(super) async fn run_etcd(&self, config: &Config) {
        if !config.is_control_plane() {
            return;
        }
        sleep(STEP_DELAY).await;
        self.machine().boot.etcd_state = "Waiting";
        sleep(STEP_DELAY).await;
        self.until(|machine| machine.is_time_synced).await;
        self.machine().boot.etcd_state = "Preparing";
        let index = until(|| {
            let (own, is_bootstrapped) = Some(self.machine())
                .filter(|machine| machine.boot.etcd_state != "Failed")
                .map(|machine| (machine.etcd, machine.boot.is_bootstrapped))?;
            own.or_else(|| {
                if is_bootstrapped {
                    self.found_cluster(config)
                } else {
                    self.running_cluster(config)
                }
            })
        })
        .await;
        // Even on a bootstrapped node, etcd's folder stays empty while the node pulls etcd's image.
        let is_bootstrapped = self.machine().boot.is_bootstrapped;
        for state in ["Finished", "Waiting", "Preparing"] {
            if is_bootstrapped {
                self.machine().boot.etcd_state = state;
            }
            sleep(STEP_DELAY).await;
        }
        let (cluster, name) = (self.lan_state.cluster(index), config.short_hostname());
        let is_learner = until(|| cluster.join(name)).await;
        let (address, vip) = {
            let mut machine = self.machine();
            (machine.etcd, machine.boot.etcd_state) = (Some(index), "Running");
            (machine.address(), config.interface(&machine.links)["vip"]["ip"].as_str())
        };
        cluster.add_to_certificate(address);
        if is_learner {
            sleep(STEP_DELAY).await;
            cluster.set_learner(name, false);
        }
        // Without a quorum, an API server can answer nothing.
        let api_server = || self.lan_state.has_quorum(index).then_some(cluster.address);
        let forward_vip = async || {
            // A VIP in a cloud's private network cannot be reached from the user's computer, so
            // nothing listens on it.
            if let Some(vip) = vip.filter(|vip| !vip.starts_with("10.0.")) {
                forward(vip.parse::<Ipv4Addr>().unwrap(), api_server).await;
            }
        };
        // Talos restarts the API server whenever it reissues the certificates. Tests simulate that
        // with `can_start_api`.
        loop {
            self.until(|machine| machine.can_start_api).await;
            tokio::select! {
                _ = async { tokio::join!(forward(address, api_server), forward_vip()) } => {}
                () = self.until(|machine| !machine.can_start_api) => {}
            }
        }
    }

    /// Handles the calls for etcd. Returns None for any other call.
    pub(super) fn etcd_call(&self, method: &str, request: &Reader) -> Option<CallResult> {
        let pieces = |bytes: Vec<u8>| {
            Ok(bytes.chunks(30_000).map(|piece| message().bytes(2, piece)).collect())
        };
        if method == "Read" && request.text(1) == DATABASE {
            let index = self.machine().etcd;
            return Some(index.map_or(refuse(NOT_FOUND, "no such file"), |index| {
                pieces(self.lan_state.cluster(index).database())
            }));
        }
        if !method.starts_with("Etcd") {
            return None;
        }
        let config = self.machine().boot.active.clone().unwrap();
        let has_quorum = self.has_quorum();
        let asks_others = method == "EtcdMemberList" && request.number(1) == 0;
        let index =
            self.own_cluster().or_else(|| self.running_cluster(&config).filter(|_| asks_others));
        let timeout = || refuse(DEADLINE_EXCEEDED, "context deadline exceeded");
        Some(match (method, index.map(|index| self.lan_state.cluster(index))) {
            ("EtcdRecover", _) if ["", "Waiting"].contains(&self.machine().boot.etcd_state) => {
                refuse(FAILED_PRECONDITION, "etcd service is not ready for recovery yet")
            }
            ("EtcdRecover", _) => {
                self.machine().uploaded_snapshot = Some(request.joined(2));
                Ok(vec![message()])
            }
            ("EtcdMemberList", None) => timeout(),
            (_, None) => refuse(UNKNOWN, "error building etcd client"),
            ("EtcdMemberList", Some(cluster)) => {
                let members = cluster.members().into_iter().map(|own| {
                    message().number(2, own.id).bytes(3, own.name).number(6, own.is_learner)
                });
                Ok(vec![message().each(3, members)])
            }
            ("EtcdSnapshot", Some(cluster)) => pieces(cluster.snapshot()),
            ("EtcdStatus", Some(cluster)) => {
                let members = cluster.members();
                let id = members
                    .iter()
                    .find(|own| own.name == config.short_hostname())
                    .map_or(0, |own| own.id);
                let size = cluster.database().len() as u64;
                let leader = members.first().filter(|_| has_quorum).map_or(0, |own| own.id);
                let status = message()
                    .bytes(1, "3.6.8")
                    .number(2, size)
                    .number(3, size / 2)
                    .number(4, leader)
                    .number(10, id);
                Ok(vec![
                    message()
                        .bytes(2, status.each(8, (!has_quorum).then_some("etcdserver: no leader"))),
                ])
            }
            _ if !has_quorum => timeout(),
            ("EtcdAlarmList", Some(cluster)) => {
                let full = cluster
                    .members()
                    .into_iter()
                    .take(cluster.is_full.load(Ordering::SeqCst).into());
                Ok(vec![
                    message().each(2, full.map(|own| message().number(1, own.id).number(2, 1u32))),
                ])
            }
            ("EtcdLeaveCluster", Some(cluster)) if cluster.members().len() == 1 => {
                refuse(UNKNOWN, "etcdserver: re-configuration failed")
            }
            ("EtcdLeaveCluster", Some(cluster)) => {
                cluster.remove(|member| member.name == config.short_hostname());
                let mut machine = self.machine();
                (machine.etcd, machine.boot.etcd_state) = (None, "Finished");
                Ok(vec![message()])
            }
            ("EtcdRemoveMemberByID", Some(cluster)) => {
                match cluster.remove(|member| member.id == request.number(1)) {
                    true => Ok(vec![message()]),
                    false => refuse(NOT_FOUND, "etcdserver: member not found"),
                }
            }
            _ => return None,
        })
    }
}
