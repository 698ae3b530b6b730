//! A node's kubelet. Its version and its static pods follow the node's config.

use std::future::pending;
use std::mem::take;
use std::net::Ipv4Addr;

use serde_json::json;
use tokio::time::sleep;

use super::Node;
use super::config::Config;
use super::control_plane::Cluster;
use super::lifecycle::{STEP_DELAY, until};
use super::stand_in_api::{APPLY, MERGE, path_of};

/// Each static pod's name, and its section of the config.
const STATIC_PODS: [(&str, &str); 3] = [
    ("kube-apiserver", "apiServer"),
    ("kube-controller-manager", "controllerManager"),
    ("kube-scheduler", "scheduler"),
];

impl Node {
    pub(super) async fn run_kubelet(&self, config: &Config) {
        sleep(STEP_DELAY).await;
        if config.is_control_plane() {
            self.until(|machine| machine.boot.etcd_state == "Running").await;
        }
        self.machine().boot.stage = "running";
        loop {
            tokio::select! {
                () = self.kubelet() => {}
                () = until(|| take(&mut self.machine().boot.must_restart_kubelet).then_some(())) => {}
            }
        }
    }

    /// It stays with the cluster that it has found first, as a watch does after a restore of etcd.
    async fn kubelet(&self) {
        let config = &self.machine().boot.active.clone().unwrap();
        let index = until(|| self.running_cluster(config)).await;
        let (cluster, address) = (self.lan_state.cluster(index), self.machine().address());
        let was_upgraded = take(&mut self.machine().is_drained_by_talos);
        let has_own_cordon = was_upgraded && cluster.cordon_for_talos(config.node_name());
        while self.create_manifests(&cluster, config).await.is_none()
            || !cluster.register(config, address).await
        {
            sleep(STEP_DELAY * 4).await;
        }
        self.machine().boot.is_registered = true;
        self.machine().boot.watched_cluster = Some(index);
        let uncordon = async {
            if has_own_cordon {
                let uncordon_time = self.machine().uncordon_time;
                sleep(uncordon_time).await;
                cluster.uncordon_for_talos(config.node_name());
            }
        };
        let network = async {
            while !cluster.has_cni && !cluster.try_cilium(config).await {
                sleep(STEP_DELAY * 5).await;
            }
            self.machine().boot.has_cni = true;
        };
        let cloud = async {
            self.until(|machine| machine.boot.has_cni).await;
            while config.has_external_cloud_provider() && !cluster.try_controller(config).await {
                sleep(STEP_DELAY * 5).await;
            }
        };
        let rollouts = async {
            match config.is_control_plane() {
                true => cluster.roll_out_workloads().await,
                false => pending().await,
            }
        };
        tokio::join!(uncordon, network, cloud, rollouts, self.follow_config(&cluster, address));
    }

    async fn create_manifests(&self, cluster: &Cluster, config: &Config) -> Option<()> {
        let minor = self.machine().minor();
        if config.is_control_plane() {
            cluster.create_manifests(config, minor).await
        } else {
            Some(())
        }
    }

    async fn follow_config(&self, cluster: &Cluster, address: Ipv4Addr) {
        let mut followed = String::new();
        loop {
            let changed =
                || self.machine().boot.active.as_ref().filter(|own| own.text != followed).cloned();
            let config = until(changed).await;
            // The old pods and the old kubelet look healthy for a moment after the change.
            if !followed.is_empty() {
                self.create_manifests(cluster, &config).await;
                sleep(STEP_DELAY).await;
            }
            match self.report(cluster, &config, address).await {
                Some(()) => followed = config.text,
                None => sleep(STEP_DELAY * 4).await,
            }
        }
    }

    /// None if the API does not answer.
    async fn report(&self, cluster: &Cluster, config: &Config, address: Ipv4Addr) -> Option<()> {
        let (node, (talos, fatal_text)) = (
            config.node_name(),
            Some(self.machine()).map(|own| (own.version.clone(), own.fatal_config_text))?,
        );
        for (component, section) in STATIC_PODS.into_iter().filter(|_| config.is_control_plane()) {
            let Some(image) = config.settings["cluster"][section]["image"].as_str() else {
                continue;
            };
            let (version, is_ready) =
                (image.rsplit(':').next()?, fatal_text.is_none_or(|text| !image.contains(text)));
            let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": node, "controller": true});
            let pod = json!({
                "apiVersion": "v1", "kind": "Pod",
                "metadata": {"name": format!("{component}-{node}"), "namespace": "kube-system", "annotations": {"kubernetes.io/config.mirror": "1"}, "ownerReferences": [owner]},
                "spec": {"nodeName": node, "containers": [{"name": component, "image": image}]},
            });
            let state = if is_ready {
                json!({"running": {}, "waiting": null})
            } else {
                json!({"running": null, "waiting": {"reason": "CrashLoopBackOff"}})
            };
            let status = json!({"containerStatuses": [{"name": component, "image": image, "ready": is_ready, "state": state}]});
            cluster.record_start(node, component, version);
            if section == "apiServer" {
                cluster
                    .store
                    .objects
                    .lock()
                    .unwrap()
                    .insert(format!("/version/{address}"), json!({"gitVersion": version}));
            }
            cluster
                .call(
                    "PATCH",
                    &format!("{}?fieldManager=kubelet&force=true", path_of(&pod)),
                    APPLY,
                    &pod,
                )
                .await?;
            cluster
                .call(
                    "PATCH",
                    &format!("{}/status", path_of(&pod)),
                    MERGE,
                    &json!({"status": status}),
                )
                .await?;
        }
        cluster.record_start(node, "kubelet", config.kubernetes());
        let info =
            json!({"kubeletVersion": config.kubernetes(), "osImage": format!("Talos ({talos})")});
        cluster
            .call(
                "PATCH",
                &format!("/api/v1/nodes/{node}/status"),
                MERGE,
                &json!({"status": {"nodeInfo": info}}),
            )
            .await
            .map(drop)
    }
}
