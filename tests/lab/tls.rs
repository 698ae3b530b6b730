//! A server certificate from a CA of its own.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;

use super::disk::sha256;

pub struct Identity {
    pub config: Arc<ServerConfig>,
    /// The CA's certificate, as PEM.
    pub ca: String,
    pub fingerprint: String,
}

impl Identity {
    pub fn new(authority_name: &str, names: Vec<String>) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, authority_name);
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new(names).unwrap().signed_by(&key, &authority).unwrap();
        let config = ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![leaf.der().clone()], key.into());
        let digest = sha256(leaf.der()).to_uppercase();
        let pairs: Vec<&str> = (0..32).map(|at| &digest[2 * at..2 * at + 2]).collect();
        Self { config: config.unwrap().into(), ca: authority.pem(), fingerprint: pairs.join(":") }
    }
}
