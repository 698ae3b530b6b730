//! The manifests that a control plane makes from its config. It creates their objects, and never
//! updates one.

use serde::Deserialize;
use serde_json::{Value, json};

use super::config::{Config, texts};
use super::control_plane::Cluster;
use super::stand_in_api::{APPLY, MERGE, namespace_of, path_of};

const INVENTORY: &str = "talos-bootstrap-manifests-inventory";

fn in_kube_system(version: &str, kind: &str, name: &str, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"]) = (version.into(), kind.into());
    fields["metadata"] =
        json!({"name": name, "namespace": "kube-system", "labels": {"k8s-app": name}});
    fields
}

fn workload(kind: &str, name: &str, image: &str) -> Value {
    let labels = json!({"k8s-app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": name, "image": image}]}});
    in_kube_system(
        "apps/v1",
        kind,
        name,
        json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}),
    )
}

/// Each manifest's id and objects. Flannel's and CoreDNS's versions follow `minor`, which is that of
/// Talos. A manifest with a URL is empty, because the stand-in downloads nothing.
pub fn of(config: &Config, minor: u32) -> Vec<(String, Vec<Value>)> {
    let cluster = &config.settings["cluster"];
    let is_on = |section: &str| cluster[section]["disabled"] != true;
    let token = json!({"stringData": {"usage-bootstrap-authentication": "true"}});
    let built_in = [
        (
            "00-kubelet-bootstrapping-token",
            true,
            in_kube_system("v1", "Secret", "bootstrap-token", token),
        ),
        (
            "05-flannel",
            cluster["network"]["cni"]["name"].as_str().is_none_or(|name| name == "flannel"),
            workload("DaemonSet", "kube-flannel", &format!("flannel:talos-1.{minor}")),
        ),
        (
            "10-kube-proxy",
            is_on("proxy"),
            workload(
                "DaemonSet",
                "kube-proxy",
                cluster["proxy"]["image"].as_str().unwrap_or("kube-proxy"),
            ),
        ),
        (
            "11-core-dns",
            is_on("coreDNS"),
            workload("Deployment", "coredns", &format!("coredns:talos-1.{minor}")),
        ),
        (
            "11-core-dns-svc",
            is_on("coreDNS"),
            in_kube_system("v1", "Service", "kube-dns", json!({"spec": {"ports": [{"port": 53}]}})),
        ),
    ];
    let built_in = built_in
        .into_iter()
        .filter(|(_, is_on, _)| *is_on)
        .map(|(id, _, object)| (id.into(), vec![object]));
    let listed =
        cluster["inlineManifests"].as_array().into_iter().flatten().map(|own| (own, "contents"));
    let documents = ["KubeInlineManifestConfig", "KubeExternalManifestConfig"]
        .map(|kind| config.documents(kind));
    let named = listed.chain(documents.into_iter().flatten().map(|own| (own, "manifest"))).map(
        |(own, key)| {
            let parts = yaml_serde::Deserializer::from_str(own[key].as_str().unwrap_or_default());
            let objects = parts
                .map_while(|part| Value::deserialize(part).ok())
                .filter(|object| object["kind"].is_string());
            (format!("99-{}", own["name"].as_str().unwrap()), objects.collect())
        },
    );
    let urls = [
        (if minor < 14 { "05" } else { "99" }, &cluster["network"]["cni"]["urls"]),
        ("30", &cluster["externalCloudProvider"]["manifests"]),
        ("99", &cluster["extraManifests"]),
    ];
    let external = urls.into_iter().flat_map(|(number, urls)| {
        texts(urls).into_iter().map(move |url| (format!("{number}-{url}"), Vec::new()))
    });
    built_in.chain(named).chain(external).collect()
}

impl Cluster {
    /// From Talos 1.13 a node keeps an inventory, and skips the objects that it lists. None if the API
    /// does not answer.
    pub(super) async fn create_manifests(&self, config: &Config, minor: u32) -> Option<()> {
        let mut inventory = in_kube_system("v1", "ConfigMap", INVENTORY, json!({}));
        let inventory_path = path_of(&inventory);
        if minor >= 13 {
            self.create(&inventory).await?;
            inventory = self.get(&inventory_path).await?;
        }
        for mut object in of(config, minor).into_iter().flat_map(|(_, objects)| objects) {
            let [version, kind, name] =
                [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]]
                    .map(|own| own.as_str().unwrap_or_default());
            let group = version.split_once('/').unwrap_or_default().0;
            let key =
                format!("{}_{}_{group}_{kind}", namespace_of(&object), name.replace(':', "__"));
            if minor < 13 {
                self.create(&object).await?;
            } else if inventory["data"][&key].is_null() {
                let path = path_of(&object);
                if self.call("GET", &path, "", &Value::Null).await?.0 == 404 {
                    object["metadata"]["annotations"]["config.k8s.io/owning-inventory"] =
                        INVENTORY.into();
                    self.call("PATCH", &format!("{path}?fieldManager=talos"), APPLY, &object)
                        .await?;
                }
                self.call("PATCH", &inventory_path, MERGE, &json!({"data": {key: ""}})).await?;
            }
        }
        Some(())
    }

    /// An object that exists, or that the API rejects, is left as it is.
    async fn create(&self, object: &Value) -> Option<()> {
        let path = path_of(object);
        let collection = format!("{}?fieldManager=talos", path.rsplit_once('/').unwrap().0);
        self.call("POST", &collection, "application/json", object).await.map(drop)
    }
}
