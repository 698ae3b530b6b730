//! Writes an image to the builder's disk, over SSH to Hetzner's rescue system.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate};
use russh::{ChannelMsg, client};

use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::image::build::Payload;
use crate::interrupt;
use crate::progress::Task;

const SCRIPT: &str = include_str!("write-image.sh");
const LOGIN_TIMEOUT: Duration = Duration::from_secs(15);
/// How many bytes to keep from the end of the script's stdout, and of its stderr.
const MAX_OUTPUT_BYTES: usize = 2000;

/// An SSH key that is generated for one use. Its private half never leaves memory.
pub struct EphemeralKey(Arc<PrivateKey>);

impl EphemeralKey {
    pub fn generate() -> Result<Self> {
        Ok(Self(Arc::new(Ed25519Keypair::from_seed(&crate::secret::random()?).into())))
    }

    pub fn public(&self) -> Result<String> {
        self.0.public_key().to_openssh().map_err(Error::failed)
    }
}

/// Accepts any host key. The API does not report the rescue system's host key, so there is nothing
/// to compare it with.
struct AnyHostKey;

impl client::Handler for AnyHostKey {
    type Error = russh::Error;

    async fn check_server_key(&mut self, _: &PublicKeyOrCertificate) -> Result<bool, russh::Error> {
        Ok(true)
    }
}

type Session = client::Handle<AnyHostKey>;

/// Writes the image to `disk`. It succeeds only if the disk then reads back equal to the image.
pub async fn write_disk(
    address: SocketAddr,
    key: &EphemeralKey,
    disk: &str,
    payload: &Payload,
    task: &Task,
) -> Result<()> {
    let write = async {
        task.step(format_args!("waiting for the rescue system at {address}"));
        let session = log_in(address, key).await?;
        let command = command(disk, payload.get().await?.disk_bytes);
        run(&session, &command, payload, task).await
    };
    let both = async { tokio::try_join!(write, payload.hash("sha256")) };
    let (output, expected) = interrupt::abortable(both).await??;
    // The hash is on the last line, because a login script may print a banner first.
    let actual = output.lines().last().and_then(|line| line.split(' ').next()).unwrap_or_default();
    if actual != expected {
        return Err(Error::failed(format!(
            "{disk} reads back as sha256 {actual:?}, not {expected}"
        ))
        .hint("no snapshot was taken; run the command again"));
    }
    Ok(())
}

fn command(disk: &str, bytes: u64) -> String {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    format!("bash -c {} hetzner-write {} {bytes}", quoted(SCRIPT), quoted(disk))
}

async fn log_in(address: SocketAddr, key: &EphemeralKey) -> Result<Session> {
    // The script prints nothing while it reads the disk back. Keepalives tell that silence from a
    // dead connection.
    let config = Arc::new(client::Config {
        keepalive_interval: Some(Duration::from_secs(15)),
        keepalive_max: 8,
        ..Default::default()
    });
    let attempt = || async {
        let mut session = client::connect(config.clone(), address, AnyHostKey).await?;
        let answer = session
            .authenticate_publickey("root", PrivateKeyWithHashAlg::new(key.0.clone(), None))
            .await?;
        answer.success().then_some(session).ok_or(russh::Error::NotAuthenticated)
    };
    let mut booted =
        Deadline::minutes(5, format_args!("SSH at {address}")).first_pause(Duration::from_secs(1));
    loop {
        let cause = match tokio::time::timeout(LOGIN_TIMEOUT, attempt()).await {
            Ok(Ok(session)) => return Ok(session),
            Ok(Err(cause)) => cause.to_string(),
            Err(_) => "no answer".into(),
        };
        tracing::debug!("SSH at {address}: {cause}");
        let hint = format!(
            "the last attempt ended with: {cause}; is outbound SSH over IPv4 allowed here?"
        );
        booted.pause().await.map_err(|error| error.hint(hint))?;
    }
}

/// Runs `command` with the image as its input, and returns its output.
async fn run(session: &Session, command: &str, payload: &Payload, task: &Task) -> Result<String> {
    let broken = |cause: russh::Error| Error::failed(format!("the SSH connection broke: {cause}"));
    let file = payload.get().await?.file;
    let (mut from_server, to_server) =
        session.channel_open_session().await.map_err(broken)?.split();
    to_server.exec(true, command).await.map_err(broken)?;

    let send = async {
        task.transfer("writing the disk", Some(file.size));
        let (mut chunks, mut sent) = (pin!(file.chunks()), 0);
        while let Some(chunk) = chunks.try_next().await.map_err(Error::failed)? {
            sent += chunk.len() as u64;
            // Sending fails once the script has ended. `receive` then reports the reason.
            if to_server.data_bytes(chunk).await.is_err() {
                break;
            }
            task.reach(sent);
        }
        to_server.eof().await.ok();
        task.step("reading the disk back");
        // Only `receive` ends the exchange, unless reading the image has failed.
        std::future::pending().await
    };
    let receive = async {
        let (mut stdout, mut stderr, mut status) = (Vec::new(), Vec::new(), None);
        let keep = |kept: &mut Vec<u8>, data: &[u8]| {
            kept.extend_from_slice(data);
            kept.drain(..kept.len().saturating_sub(MAX_OUTPUT_BYTES));
        };
        while let Some(message) = from_server.wait().await {
            match message {
                ChannelMsg::Data { data } => keep(&mut stdout, &data),
                ChannelMsg::ExtendedData { data, .. } => keep(&mut stderr, &data),
                ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status),
                ChannelMsg::Failure | ChannelMsg::Close => break,
                _ => {}
            }
        }
        let message = String::from_utf8_lossy(&stderr).replace(char::is_control, " ");
        match status {
            Some(0) => Ok(String::from_utf8_lossy(&stdout).into_owned()),
            Some(code) => Err(Error::failed(format!(
                "writing the disk failed (exit {code}): {}",
                message.trim()
            ))),
            None => Err(Error::failed("the SSH connection broke while the disk was being written")),
        }
    };
    tokio::select! {
        result = send => result,
        result = receive => result,
    }
}
