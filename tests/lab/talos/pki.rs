//! The certificates that a node issues from the authorities in its config.

use std::sync::{Arc, Mutex};

use base64::prelude::*;
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, ServerConfig};
use serde_json::Value;
use time::{Duration, OffsetDateTime};

pub struct Authority {
    pub pem: String,
    der: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
}

pub struct Leaf {
    pub certificate: rcgen::Certificate,
    pub key: KeyPair,
}

/// A server's certificate, which can be replaced while it runs.
#[derive(Debug)]
pub struct ReplaceableCertificate(pub Mutex<Arc<dyn ResolvesServerCert>>);

impl ResolvesServerCert for ReplaceableCertificate {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.lock().unwrap().resolve(hello)
    }
}

pub fn decode(text: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap()).unwrap()
}

impl Authority {
    /// Reads an authority from the `crt` and `key` of a machine config.
    pub fn new(pair: &Value) -> Self {
        let (text, key) = (decode(&pair["crt"]), pem::parse(decode(&pair["key"])).unwrap());
        // The PEM label selects the parser, as it does in older Talos, so that a key with a wrong
        // label fails the test.
        let key = match key.tag() {
            "ED25519 PRIVATE KEY" => PrivateKeyDer::Pkcs8(key.into_contents().into()),
            "EC PRIVATE KEY" => PrivateKeyDer::Sec1(key.into_contents().into()),
            label => panic!("unsupported key type {label}"),
        };
        let der = CertificateDer::from(pem::parse(&text).unwrap().into_contents());
        let issuer = Issuer::from_ca_cert_der(&der, KeyPair::try_from(&key).unwrap()).unwrap();
        Self { pem: text, der, issuer }
    }

    /// A new authority, for the certificate of maintenance mode.
    pub fn self_signed() -> Self {
        let (mut parameters, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let certificate = parameters.self_signed(&key).unwrap();
        Self {
            pem: certificate.pem(),
            der: certificate.into(),
            issuer: Issuer::new(parameters, key),
        }
    }

    /// Issues a certificate that is valid for a day from `now`, the time on the node's clock.
    pub fn issue(&self, user: &str, group: &str, names: Vec<String>, now: OffsetDateTime) -> Leaf {
        let mut parameters = CertificateParams::new(names).unwrap();
        (parameters.not_before, parameters.not_after) =
            (now - Duration::seconds(10), now + Duration::days(1));
        parameters.distinguished_name = DistinguishedName::new();
        parameters.distinguished_name.push(DnType::CommonName, user);
        parameters.distinguished_name.push(DnType::OrganizationName, group);
        parameters.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate_for(self.issuer.key().algorithm()).unwrap();
        Leaf { certificate: parameters.signed_by(&key, &self.issuer).unwrap(), key }
    }

    pub fn server(&self, leaf: &Leaf, demands_client: bool) -> ServerConfig {
        let (mut roots, provider) =
            (RootCertStore::empty(), Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        roots.add(self.der.clone()).unwrap();
        let verifier = match demands_client {
            true => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .unwrap(),
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let key = PrivateKeyDer::Pkcs8(leaf.key.serialize_der().into());
        let builder = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier);
        builder.with_single_cert(vec![leaf.certificate.der().clone()], key).unwrap()
    }
}

/// Whether Talos accepts this client certificate as an admin's. It must have the role `os:admin`,
/// and be valid only for client authentication.
pub fn is_admin(certificate: &[u8]) -> bool {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).unwrap();
    let usage = certificate.extended_key_usage().unwrap().map(|usage| usage.value);
    usage.is_some_and(|usage| usage.client_auth && !usage.server_auth)
        && certificate.subject().iter_organization().any(|role| role.as_str() == Ok("os:admin"))
}
