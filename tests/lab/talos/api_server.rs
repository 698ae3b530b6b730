//! Runs a real etcd and kube-apiserver, with the files and flags that Talos makes from a config.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::process::{Child, Command};

use serde_json::{Value, json};
use tempfile::TempDir;
use time::OffsetDateTime;

use super::config::{Config, texts};
use super::control_plane::Snapshot;
use super::pki::{self, Authority, Leaf};

pub struct Processes {
    etcd: Child,
    api_server: Child,
    ip: Ipv4Addr,
    setup: Setup,
    dir: TempDir,
}

/// What the API server takes from a machine config.
#[derive(PartialEq)]
struct Setup {
    files: Vec<(&'static str, String)>,
    flags: String,
}

impl Drop for Processes {
    fn drop(&mut self) {
        for child in [&mut self.api_server, &mut self.etcd] {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}

fn settings_file(kind: &str, version: &str, fields: &Value) -> String {
    let mut file = fields.clone();
    (file["apiVersion"], file["kind"]) =
        (format!("apiserver.config.k8s.io/{version}").into(), kind.into());
    file.to_string()
}

fn encryption(config: &Config) -> Value {
    let cluster = &config.main["cluster"];
    let provider = |kind: &str, name: &str, secret: &Value| {
        secret.is_string().then(|| json!({kind: {"keys": [{"name": name, "secret": secret}]}}))
    };
    let providers = [
        provider("secretbox", "key2", &cluster["secretboxEncryptionSecret"]),
        provider("aescbc", "key1", &cluster["aescbcEncryptionSecret"]),
        Some(json!({"identity": {}})),
    ];
    let providers = Vec::from_iter(providers.into_iter().flatten());
    let derived = json!({"resources": [{"resources": ["secrets"], "providers": providers}]});
    config.document("KubeEtcdEncryptionConfig").map_or(derived, |own| own["config"].clone())
}

impl Setup {
    fn of(config: &Config) -> Self {
        let (cluster, has_document) =
            (&config.settings["cluster"], config.document("KubeAPIServerConfig").is_some());
        let listed = |kind, keys: [&str; 2]| {
            let fields = |own: &Value| {
                keys.map(|key| (key, own[key].clone())).into_iter().collect::<Value>()
            };
            Vec::from_iter(config.documents(kind).map(fields))
        };
        let mut plugins = listed("KubeAdmissionControlConfig", ["name", "configuration"]);
        plugins.extend(
            cluster["apiServer"]["admissionControl"].as_array().into_iter().flatten().cloned(),
        );
        // With its document, Talos adds no authorizers, and passes the authentication file even if
        // that is empty.
        let authorizers = match has_document {
            true => json!(listed("KubeAuthorizerConfig", ["name", "type"])),
            false => json!([{"name": "node", "type": "Node"}, {"name": "rbac", "type": "RBAC"}]),
        };
        let authentication = config.document("KubeAuthenticationConfig");
        let authentication = authentication.map(|own| {
            settings_file("AuthenticationConfiguration", "v1beta1", &own["configuration"])
        });
        let account = config.document("KubeServiceAccountConfig");
        let issuer =
            account.map_or(&cluster["controlPlane"]["endpoint"], |own| &own["issuer"]["issuerURL"]);
        let (issuer, services) =
            (issuer.as_str().unwrap(), texts(&cluster["network"]["serviceSubnets"]).join(","));
        let anonymous = if has_document {
            "--authentication-config=authentication.json"
        } else {
            "--anonymous-auth=false"
        };
        Self {
            files: vec![
                ("ca.crt", pki::decode(&cluster["ca"]["crt"])),
                ("aggregator.crt", pki::decode(&cluster["aggregatorCA"]["crt"])),
                ("account.key", pki::decode(&cluster["serviceAccount"]["key"])),
                ("audit.json", cluster["apiServer"]["auditPolicy"].to_string()),
                (
                    "admission.json",
                    settings_file("AdmissionConfiguration", "v1", &json!({"plugins": plugins})),
                ),
                (
                    "encryption.json",
                    settings_file("EncryptionConfiguration", "v1", &encryption(config)),
                ),
                ("authentication.json", authentication.unwrap_or_default()),
                (
                    "authorization.json",
                    settings_file(
                        "AuthorizationConfiguration",
                        "v1beta1",
                        &json!({"authorizers": authorizers}),
                    ),
                ),
            ],
            flags: format!(
                "--service-account-issuer={issuer} --api-audiences={issuer} --service-cluster-ip-range={services} {anonymous}"
            ),
        }
    }

    fn start(&self, dir: &TempDir, ip: Ipv4Addr) -> Child {
        self.files.iter().for_each(|(name, text)| fs::write(dir.path().join(name), text).unwrap());
        let line = format!(
            "kube-apiserver --bind-address={ip} --advertise-address={ip} --endpoint-reconciler-type=none \
             --etcd-servers=https://{ip}:2379 --etcd-cafile=etcd-ca.crt --etcd-certfile=etcd.crt \
             --etcd-keyfile=etcd.key --client-ca-file=ca.crt --tls-cert-file=api.crt --tls-private-key-file=api.key \
             --requestheader-client-ca-file=aggregator.crt --requestheader-allowed-names=front-proxy-client \
             --requestheader-username-headers=X-Remote-User \
             --service-account-key-file=account.key --service-account-signing-key-file=account.key \
             --authorization-config=authorization.json --enable-admission-plugins=NodeRestriction \
             --admission-control-config-file=admission.json --encryption-provider-config=encryption.json \
             --audit-policy-file=audit.json --audit-log-path=/dev/null --allow-privileged {}",
            self.flags
        );
        spawn(dir, &line)
    }
}

impl Processes {
    /// None if etcd cannot be restored from the snapshot.
    pub fn start(
        config: &Config,
        ip: Ipv4Addr,
        serving: &Leaf,
        snapshot: Option<&Snapshot>,
    ) -> Option<Self> {
        let (dir, setup) = (tempfile::tempdir().unwrap(), Setup::of(config));
        let authority = Authority::new(&config.main["cluster"]["etcd"]["ca"]);
        let peer = authority.issue("etcd", "etcd", vec![ip.to_string()], OffsetDateTime::now_utc());
        for (name, text) in [
            ("etcd-ca.crt", authority.pem.clone()),
            ("etcd.crt", peer.certificate.pem()),
            ("etcd.key", peer.key.serialize_pem()),
            ("api.crt", serving.certificate.pem()),
            ("api.key", serving.key.serialize_pem()),
        ] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let member = format!(
            "--data-dir=data --initial-advertise-peer-urls=http://{ip}:2380 --initial-cluster=default=http://{ip}:2380"
        );
        if let Some(Snapshot { bytes, checks_hash }) = snapshot {
            fs::write(dir.path().join("snapshot"), bytes).unwrap();
            // From etcd 3.6, only etcdutl restores.
            let tool = if Command::new("etcdutl").output().is_ok() { "etcdutl" } else { "etcdctl" };
            let restore = format!(
                "{tool} snapshot restore snapshot {member} --skip-hash-check={}",
                !checks_hash
            );
            spawn(&dir, &restore).wait().unwrap().success().then_some(())?;
        }
        let etcd = format!(
            "etcd {member} --listen-client-urls=https://{ip}:2379 --advertise-client-urls=https://{ip}:2379 \
             --listen-peer-urls=http://{ip}:2380 --cert-file=etcd.crt --key-file=etcd.key \
             --client-cert-auth --trusted-ca-file=etcd-ca.crt"
        );
        Some(Self { etcd: spawn(&dir, &etcd), api_server: setup.start(&dir, ip), ip, setup, dir })
    }

    pub fn snapshot(&self) -> Vec<u8> {
        let save = format!(
            "etcdctl --endpoints=https://{}:2379 --cacert=etcd-ca.crt --cert=etcd.crt --key=etcd.key snapshot save saved",
            self.ip
        );
        assert!(spawn(&self.dir, &save).wait().unwrap().success());
        fs::read(self.dir.path().join("saved")).unwrap()
    }

    pub fn database(&self) -> Vec<u8> {
        fs::read(self.dir.path().join("data/member/snap/db")).unwrap()
    }

    /// Restarts the API server if this config sets it up differently. Returns whether it did.
    pub fn reconfigure(&mut self, config: &Config) -> bool {
        let setup = Setup::of(config);
        let differs = setup != self.setup;
        if differs {
            self.api_server.kill().and_then(|()| self.api_server.wait()).unwrap();
            (self.api_server, self.setup) = (setup.start(&self.dir, self.ip), setup);
        }
        differs
    }
}

fn spawn(dir: &TempDir, line: &str) -> Child {
    let words: Vec<&str> = line.split_whitespace().collect();
    let log = File::create(dir.path().join(format!("{}.log", words[0]))).unwrap();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(dir).stdout(log.try_clone().unwrap()).stderr(log);
    // A proxy in the environment must not carry the child's traffic off this machine.
    command.env("NO_PROXY", "*").env("no_proxy", "*").spawn().unwrap()
}
