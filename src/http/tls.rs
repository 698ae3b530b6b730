//! TLS settings: which servers the client trusts, and the client's own certificate.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::error::{Error, Result};
use crate::model::{CertificatePin, Digest};

#[derive(Clone, Debug, Default)]
pub enum Trust {
    #[default]
    System,
    Authorities(Vec<CertificateDer<'static>>),
    Pin(CertificatePin),
    /// Accepts any certificate.
    Anyone,
}

#[derive(Default)]
pub struct Tls {
    trust: Trust,
    identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
}

impl Trust {
    pub fn ca_file(path: &Path) -> Result<Self> {
        certificates(path).map(Self::Authorities)
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = crate::yaml::read_text(path)?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
        Error::input(format!("{} holds no certificate", path.display()))
            .hint("it must be PEM, starting with -----BEGIN CERTIFICATE-----")
    })
}

impl Tls {
    pub fn trusting(trust: Trust) -> Self {
        Self { trust, identity: None }
    }

    pub fn with_client_certificate(self, certificate: &Path, key: &Path) -> Result<Self> {
        let key = PrivateKeyDer::from_pem_slice(crate::yaml::read_text(key)?.as_bytes())
            .map_err(|_| Error::input(format!("{} holds no private key", key.display())))?;
        Ok(self.with_identity(certificates(certificate)?, key))
    }

    pub fn with_identity(
        self,
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Self {
        Self { identity: Some((chain, key)), ..self }
    }

    pub fn config(&self) -> Result<ClientConfig> {
        let unusable = |cause| Error::input(format!("cannot set up TLS: {cause}"));
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let trust = self.trust.clone();
        let verifier = Verifier { provider: provider.clone(), trust, chains: OnceLock::new() };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        match &self.identity {
            Some((chain, key)) => {
                builder.with_client_auth_cert(chain.clone(), key.clone_key()).map_err(unusable)
            }
            None => Ok(builder.with_no_client_auth()),
        }
    }
}

/// Why a server's certificate was refused.
#[derive(Debug)]
pub struct Untrusted {
    pub cause: rustls::Error,
    fingerprint: CertificatePin,
}

impl Untrusted {
    pub fn from_rustls(error: &rustls::Error) -> Option<&Self> {
        if let rustls::Error::Other(other) = error { other.0.downcast_ref() } else { None }
    }
}

impl std::fmt::Display for Untrusted {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.cause {
            rustls::Error::General(text) => f.write_str(text),
            cause => cause.fmt(f),
        }?;
        write!(f, "; its SHA-256 fingerprint is {}", self.fingerprint)
    }
}

impl std::error::Error for Untrusted {}

/// Checks a server's certificate according to a [`Trust`]. In every case the server must prove that
/// it holds the certificate's key.
#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    trust: Trust,
    /// Checks certificate chains. It is made at the first handshake, so a run that needs only the
    /// cache never loads the system's roots. Such a run is faster, and works on a machine that has
    /// no roots.
    chains: OnceLock<Result<Arc<dyn ServerCertVerifier>, String>>,
}

impl Verifier {
    fn load_roots(&self) -> Result<Arc<dyn ServerCertVerifier>, Box<dyn std::error::Error>> {
        let provider = self.provider.clone();
        let Trust::Authorities(authorities) = &self.trust else {
            return Ok(Arc::new(rustls_platform_verifier::Verifier::new(provider)?));
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        Ok(WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let fingerprint = CertificatePin(Digest::of(leaf));
        let result = match &self.trust {
            Trust::Anyone => Ok(()),
            Trust::Pin(pin) if *pin == fingerprint => Ok(()),
            Trust::Pin(_) => {
                Err(rustls::Error::General("the certificate is not the pinned one".into()))
            }
            // The user gave the server's self-signed certificate as the CA.
            Trust::Authorities(authorities) if authorities.contains(leaf) => Ok(()),
            _ => (self.chains.get_or_init(|| self.load_roots().map_err(|cause| cause.to_string())))
                .clone()
                .map_err(rustls::Error::General)
                .and_then(|chains| {
                    chains.verify_server_cert(leaf, intermediates, name, ocsp, now).map(drop)
                }),
        };
        result.map(|()| ServerCertVerified::assertion()).map_err(|cause| {
            rustls::Error::Other(rustls::OtherError(Arc::new(Untrusted { cause, fingerprint })))
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, leaf, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, leaf, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
