//! Connects to an address, and finds out whether the node there is ours, unconfigured or another
//! cluster's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, ClientConfig, SignatureScheme};

use super::{ApiError, Connection, Stage};
use crate::error::Result;
use crate::http::{Tls, Trust};
use crate::model::Address;
use crate::talos::{Admin, Secrets};

pub enum Contact {
    /// Each side has proved that it belongs to this cluster.
    Ours(Connection),
    /// The node waits for a config. It has not proved its identity.
    Maintenance(Connection),
    /// The node is configured with another cluster's secrets.
    Foreign,
    Unknown(ApiError),
}

pub struct Connector {
    verified: Arc<ClientConfig>,
    anonymous: ClientConfig,
}

/// Records whether the node asked for a client certificate, which only a configured node does. The
/// handshake's result does not show that. Under TLS 1.3 such a node closes the connection only
/// later, just as a rebooting node would.
#[derive(Debug, Default)]
struct WasAskedForCertificate(AtomicBool);

impl ResolvesClientCert for WasAskedForCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.store(true, Ordering::Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

fn for_grpc(tls: &Tls) -> Result<ClientConfig> {
    let mut config = tls.config()?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    // In a resumed session the node would not present its certificate.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(config)
}

async fn open_in_maintenance(
    address: &Address,
    anonymous: ClientConfig,
) -> Result<Connection, ApiError> {
    let connection = Connection::open(address, Arc::new(anonymous)).await?;
    match connection.status().await?.stage {
        Stage::Maintenance => Ok(connection),
        stage => Err(ApiError::NoAnswer(format!("it is {stage}"))),
    }
}

/// Connects to a machine that waits for its first config. That needs no secrets.
pub async fn in_maintenance(address: &Address) -> Result<Connection, ApiError> {
    open_in_maintenance(
        address,
        for_grpc(&Tls::trusting(Trust::Anyone)).map_err(ApiError::malformed)?,
    )
    .await
}

impl Connector {
    pub fn new(secrets: &Secrets) -> Result<Self> {
        Ok(Self {
            verified: Arc::new(for_grpc(&secrets.talos_admin(Admin::DEFAULT_LIFETIME)?.tls()?)?),
            anonymous: for_grpc(&Tls::trusting(Trust::Anyone))?,
        })
    }

    pub async fn contact(&self, address: &Address) -> Contact {
        tracing::debug!("dialling the Talos API at {address}");
        // rustls reports an expired certificate before an unknown issuer. So any certificate error
        // may mean that the node is not ours, and needs the probe below.
        match Connection::open(address, self.verified.clone()).await {
            Ok(connection) => return Contact::Ours(connection),
            Err(ApiError::Certificate(_)) => {}
            Err(error) => return Contact::Unknown(error),
        }
        let was_asked = Arc::new(WasAskedForCertificate::default());
        let mut anonymous = self.anonymous.clone();
        anonymous.client_auth_cert_resolver = was_asked.clone();
        match open_in_maintenance(address, anonymous).await {
            Ok(connection) => Contact::Maintenance(connection),
            Err(_) if was_asked.0.load(Ordering::Relaxed) => {
                self.identify_configured(address).await
            }
            Err(error) => Contact::Unknown(error),
        }
    }

    /// Tells whether a configured node is ours or foreign. It connects again, because the node may
    /// have received our config since the first attempt.
    async fn identify_configured(&self, address: &Address) -> Contact {
        match Connection::open(address, self.verified.clone()).await {
            Ok(connection) => Contact::Ours(connection),
            // Every cluster's CA has the same name, so a foreign certificate usually fails on its
            // signature.
            Err(ApiError::Certificate(
                CertificateError::UnknownIssuer | CertificateError::BadSignature,
            )) => Contact::Foreign,
            Err(error) => Contact::Unknown(error),
        }
    }
}
