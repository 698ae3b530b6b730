//! Signals. SIGINT, SIGTERM and SIGHUP ask running work to stop and clean up. A second SIGINT or
//! SIGTERM exits at once.

use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{LazyLock, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::progress;

/// After this long, nobody is reading the output.
const LAST_WORDS_DEADLINE: Duration = Duration::from_secs(1);

static STOP: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);
static EXIT_CODE: AtomicU8 = AtomicU8::new(0);
static HOLDS: LazyLock<watch::Sender<usize>> = LazyLock::new(|| watch::Sender::new(0));
static OWED: Mutex<Vec<String>> = Mutex::new(Vec::new());

tokio::task_local! {
    static SHIELDED: ();
}

/// Starts listening. `last_words` is called with the exit code if a second signal ends the run.
///
/// The listener has a thread of its own, since all others may be stuck writing to a full pipe.
pub fn listen(last_words: impl FnOnce(u8) + Send + 'static) -> Result<()> {
    let cannot = |cause| Error::failed(format!("cannot handle signals: {cause}"));
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_io().build().map_err(cannot)?;
    let handler = |kind| {
        let _inside = runtime.enter();
        signal(kind).map_err(cannot)
    };
    let mut sigint = handler(SignalKind::interrupt())?;
    let mut sigterm = handler(SignalKind::terminate())?;
    // With a handler in place, a file size limit fails the write instead of killing us.
    drop(handler(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    if !is_hangup_ignored() {
        let mut sighup = handler(SignalKind::hangup())?;
        // A closing terminal and its shell each send one, so a hangup is never a second signal.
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
        exit_at_once(runtime.block_on(next_code()), last_words)
    };
    thread::Builder::new().spawn(listener).map(drop).map_err(cannot)
}

fn exit_at_once(exit_code: u8, last_words: impl FnOnce(u8) + Send + 'static) {
    let (speaking, done) = mpsc::channel::<()>();
    let speak = move || {
        progress::warn("stopped without cleaning up");
        for what in OWED.lock().iter().flat_map(|owed| owed.iter()) {
            progress::warn(format_args!("may be left behind: {what}"));
        }
        last_words(exit_code);
        drop(speaking);
    };
    thread::Builder::new().spawn(speak).ok();
    done.recv_timeout(LAST_WORDS_DEADLINE).ok();
    std::process::exit(exit_code.into());
}

fn stop(exit_code: u8) {
    EXIT_CODE.store(exit_code, Ordering::SeqCst);
    STOP.cancel();
}

/// Whether we run under `nohup`. Safe Rust cannot ask how a signal is handled, but a child
/// inherits an ignored signal, and so outlives it.
fn is_hangup_ignored() -> bool {
    let probe = Command::new("/bin/sh").args(["-c", "kill -HUP $$"]).env_clear().output();
    probe.is_ok_and(|probe| probe.status.success())
}

/// The exit code for the signal that was received, if one was.
pub fn exit_code() -> Option<u8> {
    Some(EXIT_CODE.load(Ordering::SeqCst)).filter(|&code| code != 0)
}

fn is_shielded() -> bool {
    SHIELDED.try_with(|()| ()).is_ok()
}

/// For blocking loops, and before a change.
pub fn check() -> Result<()> {
    exit_code().filter(|_| !is_shielded()).map_or(Ok(()), |_| Err(Error::interrupted()))
}

/// Drops `work` at the first signal, so it suits only work that needs no undo.
pub async fn abortable<T>(work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        biased;
        () = STOP.cancelled(), if !is_shielded() => Err(Error::interrupted()),
        value = work => Ok(value),
    }
}

/// Runs a whole command. The first signal drops it, but only once nothing in it has a [`CleanupGuard`].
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

/// Drops `work` when `failure` has come and nothing has a [`CleanupGuard`].
pub async fn until<T>(
    failure: impl Future<Output = Error>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let stopped = async {
        let error = failure.await;
        HOLDS.subscribe().wait_for(|&holds| holds == 0).await.ok();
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
        HOLDS.send_modify(|holds| *holds += 1);
        Self(())
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        HOLDS.send_modify(|holds| *holds -= 1);
    }
}

/// Runs a short undo once, without noticing the first signal.
pub async fn shielded<T>(undo: impl Future<Output = T>) -> T {
    SHIELDED.scope((), undo).await
}

/// Runs an undo, inside which the first signal goes unnoticed. Whatever stops it, it is tried
/// again for over a minute, since the alternative is a leak.
pub async fn clean_up<T>(undo: impl AsyncFn() -> Result<T>) -> Result<T> {
    let attempts = async {
        for seconds in [1, 4, 16, 60] {
            match undo().await {
                Err(error) => {
                    progress::note(format_args!("{error}; cleaning up again in {seconds} s"))
                }
                done => return done,
            }
            tokio::time::sleep(Duration::from_secs(seconds)).await;
        }
        undo().await
    };
    shielded(attempts).await
}

/// Names something temporary for as long as it exists, for the second signal to report.
pub struct PendingCleanup(String);

impl PendingCleanup {
    pub fn new(what: String) -> Self {
        OWED.lock().map(|mut owed| owed.push(what.clone())).ok();
        Self(what)
    }
}

impl Drop for PendingCleanup {
    fn drop(&mut self) {
        OWED.lock().map(|mut owed| owed.retain(|what| *what != self.0)).ok();
    }
}
