//! SIGINT and SIGTERM: the first asks running work to stop and clean up, the second exits.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::progress;

static STOP: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);
static EXIT_CODE: AtomicU8 = AtomicU8::new(0);

/// Starts listening. Must run inside the async runtime.
pub fn listen() -> Result<()> {
    let handler = |kind| {
        signal(kind).map_err(|cause| Error::failed(format!("cannot handle signals: {cause}")))
    };
    let mut sigint = handler(SignalKind::interrupt())?;
    let mut sigterm = handler(SignalKind::terminate())?;
    // With a handler in place, a file size limit fails the write instead of killing us.
    drop(handler(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    tokio::spawn(async move {
        loop {
            let code = tokio::select! {
                _ = sigint.recv() => 130,
                _ = sigterm.recv() => 143,
            };
            if EXIT_CODE.swap(code, Ordering::SeqCst) != 0 {
                progress::warn("stopped without cleaning up");
                std::process::exit(code.into());
            }
            STOP.cancel();
        }
    });
    Ok(())
}

/// The exit code for the signal that was received, if one was.
pub fn exit_code() -> Option<u8> {
    Some(EXIT_CODE.load(Ordering::SeqCst)).filter(|&code| code != 0)
}

/// For blocking loops.
pub fn check() -> Result<()> {
    exit_code().map_or(Ok(()), |_| Err(Error::interrupted()))
}

/// Drops `work` at the first signal, so it suits only work that needs no undo.
pub async fn abortable<T>(work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        biased;
        () = STOP.cancelled() => Err(Error::interrupted()),
        value = work => Ok(value),
    }
}
