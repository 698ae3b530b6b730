//! Issues an administrator's credentials for the Talos API or the Kubernetes API. Each run issues
//! new ones from the secrets, so none has to be stored.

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
    pub fn talos_admin(&self) -> Result<Admin> {
        let client = self.certs.os.issue_client("os:admin", None, KeyKind::Ed25519)?;
        Ok(Admin { authority: self.certs.os.crt.clone(), client })
    }

    pub fn kubernetes_admin(&self) -> Result<Admin> {
        let client = self.certs.k8s.issue_client("system:masters", Some("admin"), KeyKind::P256)?;
        Ok(Admin { authority: self.certs.k8s.crt.clone(), client })
    }
}

impl Admin {
    pub fn tls(&self) -> Result<Tls> {
        let trust = Trust::Authorities(vec![pki::certificate(&self.authority)?]);
        let (chain, key) =
            (vec![pki::certificate(&self.client.crt)?], pki::private_key(&self.client.key)?);
        Ok(Tls::trusting(trust).with_identity(chain, key))
    }

    pub fn talosconfig(&self, name: &str, endpoints: &[Address]) -> Value {
        let CertAndKey { crt, key } = &self.client;
        let context =
            json!({"endpoints": endpoints, "ca": self.authority, "crt": crt, "key": key.expose()});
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
