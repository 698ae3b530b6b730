//! Handles signals. SIGINT, SIGTERM and SIGHUP ask running work to stop and clean up. A second
//! SIGINT or SIGTERM exits at once.

use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{LazyLock, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::progress;

/// How long a forced exit waits for its final messages. If they take longer, nobody is reading the
/// output.
const FORCED_EXIT_DEADLINE: Duration = Duration::from_secs(1);

static STOP: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);
static RELOAD: Notify = Notify::const_new();
static EXIT_CODE: AtomicU8 = AtomicU8::new(0);
static GUARD_COUNT: LazyLock<watch::Sender<usize>> = LazyLock::new(|| watch::Sender::new(0));
static PENDING_CLEANUPS: Mutex<Vec<String>> = Mutex::new(Vec::new());

tokio::task_local! {
    static SHIELDED: ();
}

/// What SIGHUP means to a command.
#[derive(PartialEq)]
pub enum Hangup {
    Stops,
    /// It still stops the command if its terminal has closed.
    Reloads,
}

/// Starts listening for signals. If a second signal ends the run, `on_forced_exit` is called with
/// the exit code.
///
/// The listener has a thread of its own, because all other threads may be stuck writing to a full
/// pipe.
pub fn listen(hangup: Hangup, on_forced_exit: impl FnOnce(u8) + Send + 'static) -> Result<()> {
    let cannot = |cause| Error::failed(format!("cannot handle signals: {cause}"));
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_io().build().map_err(cannot)?;
    let handler = |kind| {
        let _inside = runtime.enter();
        signal(kind).map_err(cannot)
    };
    let mut sigint = handler(SignalKind::interrupt())?;
    let mut sigterm = handler(SignalKind::terminate())?;
    // With a handler for SIGXFSZ, reaching the file size limit fails the write and does not kill
    // the process.
    drop(handler(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    if hangup == Hangup::Reloads {
        // The controlling terminal sends the signal, wherever the output goes.
        let has_terminal = || std::fs::File::open("/dev/tty").is_ok();
        let ends_with_terminal = has_terminal() && !is_hangup_ignored();
        let mut sighup = handler(SignalKind::hangup())?;
        runtime.spawn(async move {
            while sighup.recv().await.is_some() && (!ends_with_terminal || has_terminal()) {
                RELOAD.notify_one();
            }
            stop(129);
        });
    } else if !is_hangup_ignored() {
        let mut sighup = handler(SignalKind::hangup())?;
        // A closing terminal and its shell each send SIGHUP, so SIGHUP never counts as a second
        // signal.
        runtime.spawn(async move {
            sighup.recv().await;
            stop(129);
        });
    }
    let mut next_code = async move || {
        tokio::select! {
            _ = sigint.recv() => 130,
            _ = sigterm.recv() => 143,
        }
    };
    let listener = move || {
        stop(runtime.block_on(next_code()));
        exit_at_once(runtime.block_on(next_code()), on_forced_exit)
    };
    thread::Builder::new().spawn(listener).map(drop).map_err(cannot)
}

fn exit_at_once(exit_code: u8, on_forced_exit: impl FnOnce(u8) + Send + 'static) {
    let (reporting, done) = mpsc::channel::<()>();
    let report = move || {
        progress::warn("stopped without cleaning up");
        for what in PENDING_CLEANUPS.lock().iter().flat_map(|pending| pending.iter()) {
            progress::warn(format_args!("may be left behind: {what}"));
        }
        on_forced_exit(exit_code);
        drop(reporting);
    };
    thread::Builder::new().spawn(report).ok();
    done.recv_timeout(FORCED_EXIT_DEADLINE).ok();
    std::process::exit(exit_code.into());
}

fn stop(exit_code: u8) {
    EXIT_CODE.store(exit_code, Ordering::SeqCst);
    STOP.cancel();
}

/// Whether the process runs under `nohup`. Safe Rust cannot ask how a signal is handled. A child
/// process inherits an ignored signal, so this sends SIGHUP to a child and sees if it survives.
fn is_hangup_ignored() -> bool {
    let probe = Command::new("/bin/sh").args(["-c", "kill -HUP $$"]).env_clear().output();
    probe.is_ok_and(|probe| probe.status.success())
}

/// Waits for a SIGHUP under [`Hangup::Reloads`]. One that came earlier counts too.
pub async fn reload_requested() {
    RELOAD.notified().await;
}

/// The exit code for the signal that was received, if one was.
pub fn exit_code() -> Option<u8> {
    Some(EXIT_CODE.load(Ordering::SeqCst)).filter(|&code| code != 0)
}

fn is_shielded() -> bool {
    SHIELDED.try_with(|()| ()).is_ok()
}

/// Fails if a signal has arrived, except inside [`shielded`]. Call it in blocking loops, and before
/// making a change.
pub fn check() -> Result<()> {
    exit_code().filter(|_| !is_shielded()).map_or(Ok(()), |_| Err(Error::interrupted()))
}

/// Drops `work` at the first signal. Use it only for work that needs no cleanup.
pub async fn abortable<T>(work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        biased;
        () = STOP.cancelled(), if !is_shielded() => Err(Error::interrupted()),
        value = work => Ok(value),
    }
}

/// Runs a whole command. After the first signal, the command is dropped as soon as no
/// [`CleanupGuard`] exists.
pub async fn command<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    until(
        async {
            STOP.cancelled().await;
            Error::interrupted()
        },
        work,
    )
    .await
}

/// Runs `work`. After `failure` has completed, `work` is dropped as soon as no [`CleanupGuard`]
/// exists.
pub async fn until<T>(
    failure: impl Future<Output = Error>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let stopped = async {
        let error = failure.await;
        GUARD_COUNT.subscribe().wait_for(|&count| count == 0).await.ok();
        error
    };
    tokio::select! {
        biased;
        error = stopped => Err(error),
        outcome = work => outcome,
    }
}

/// Keeps [`command`] and [`until`] from dropping work that has something to undo. That work must
/// notice a signal by itself, as HTTP calls, child processes and pauses do.
pub struct CleanupGuard(());

impl CleanupGuard {
    pub fn new() -> Self {
        GUARD_COUNT.send_modify(|count| *count += 1);
        Self(())
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        GUARD_COUNT.send_modify(|count| *count -= 1);
    }
}

/// Runs a short cleanup once. The first signal does not interrupt it.
pub async fn shielded<T>(cleanup: impl Future<Output = T>) -> T {
    SHIELDED.scope((), cleanup).await
}

/// Runs a cleanup that the first signal does not interrupt. After any error it is retried for over
/// a minute, because giving up would leak a resource.
pub async fn clean_up<T>(cleanup: impl AsyncFn() -> Result<T>) -> Result<T> {
    let attempts = async {
        for seconds in [1, 4, 16, 60] {
            match cleanup().await {
                Err(error) => {
                    progress::note(format_args!("{error}; cleaning up again in {seconds} s"))
                }
                done => return done,
            }
            tokio::time::sleep(Duration::from_secs(seconds)).await;
        }
        cleanup().await
    };
    shielded(attempts).await
}

/// Describes a temporary resource while that exists. A second signal reports it as possibly left
/// behind.
pub struct PendingCleanup(String);

impl PendingCleanup {
    pub fn new(what: String) -> Self {
        PENDING_CLEANUPS.lock().map(|mut pending| pending.push(what.clone())).ok();
        Self(what)
    }
}

impl Drop for PendingCleanup {
    fn drop(&mut self) {
        PENDING_CLEANUPS.lock().map(|mut pending| pending.retain(|what| *what != self.0)).ok();
    }
}
