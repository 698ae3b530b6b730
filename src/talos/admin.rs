//! Issues an administrator's credentials for the Talos API or the Kubernetes API. Each run issues
//! new ones from the secrets, so none has to be stored.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::json;

use super::Secrets;
use super::pki::{self, CertAndKey, KeyKind};
use crate::error::Result;
use crate::http::{Tls, Trust};
use crate::model::{Address, Host, KUBERNETES_PORT};
use crate::yaml::Value;

pub struct Admin {
    /// The CA certificate, as base64 of its PEM text. A talosconfig and a kubeconfig both hold it
    /// in this form.
    pub authority: String,
    client: CertAndKey,
}

impl Secrets {
    pub fn talos_admin(&self, lifetime: Duration) -> Result<Admin> {
        let client = self.certs.os.issue_client("os:admin", None, KeyKind::Ed25519, lifetime)?;
        Ok(Admin { authority: self.certs.os.crt.clone(), client })
    }

    pub fn kubernetes_admin(&self, lifetime: Duration) -> Result<Admin> {
        let client = self.certs.k8s.issue_client(
            "system:masters",
            Some("admin"),
            KeyKind::P256,
            lifetime,
        )?;
        Ok(Admin { authority: self.certs.k8s.crt.clone(), client })
    }

    /// The Kubernetes CA's certificate, as PEM text.
    pub fn kubernetes_authority(&self) -> String {
        pki::pem_text(&self.certs.k8s.crt)
    }
}

impl Admin {
    pub const DEFAULT_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);

    pub fn tls(&self) -> Result<Tls> {
        let trust = Trust::Authorities(vec![pki::certificate(&self.authority)?]);
        let (chain, key) =
            (vec![pki::certificate(&self.client.crt)?], pki::private_key(&self.client.key)?);
        Ok(Tls::trusting(trust).with_identity(chain, key))
    }

    /// talosctl sends a command to `nodes` unless it is given others. If there are none, it is the
    /// first endpoint, because a reboot or a reset must never reach all nodes by default.
    pub fn talosconfig(&self, name: &str, endpoints: &[Address], nodes: &[Host]) -> Value {
        // A node cannot reach itself at a forwarded port's address. It always can at its loopback.
        let first = endpoints.first().map(|own| match own.is_forwarded() {
            true => Host::from(IpAddr::from([127, 0, 0, 1])),
            false => own.host.clone(),
        });
        let nodes = if nodes.is_empty() { first.as_slice() } else { nodes };
        let CertAndKey { crt, key } = &self.client;
        let context = json!({"endpoints": endpoints, "nodes": nodes, "ca": self.authority, "crt": crt, "key": key.expose()});
        json!({"context": name, "contexts": {name: context}}).into()
    }

    pub fn kubeconfig(&self, name: &str, server: &Host) -> Value {
        let (CertAndKey { crt, key }, user) = (&self.client, format!("admin@{name}"));
        let server = format!("https://{}", server.with_port(KUBERNETES_PORT));
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": self.authority}}],
            "users": [{"name": user, "user": {"client-certificate-data": crt, "client-key-data": key.expose()}}],
            "contexts": [{"name": user, "context": {"cluster": name, "namespace": "default", "user": user}}],
            "current-context": user,
        })
        .into()
    }
}
