//! Runs other programs, and moves blocking work off the async runtime. Other modules do both only
//! through this one.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::oneshot;

use crate::error::{Error, Result};
use crate::interrupt;
use crate::secret::Secret;

const MAX_STDERR_BYTES: usize = 2000;

pub struct Program {
    pub name: &'static str,
    pub install_hint: &'static str,
    pub deadline: Duration,
    /// An exit code other than 0 that also means success.
    pub harmless_exit: Option<i32>,
}

impl Program {
    /// Runs the program, and passes its stdout to `output` as it arrives. If the program fails, the
    /// error includes the end of its stderr.
    pub async fn run(&self, args: &[OsString], output: impl FnMut(&[u8])) -> Result<()> {
        self.run_with_input(args, &[], output).await
    }

    pub async fn run_with_input(
        &self,
        args: &[OsString],
        input: &[u8],
        output: impl FnMut(&[u8]),
    ) -> Result<()> {
        self.run_in(Path::new("."), args, input, output).await
    }

    pub async fn run_in(
        &self,
        dir: &Path,
        args: &[OsString],
        input: &[u8],
        mut output: impl FnMut(&[u8]),
    ) -> Result<()> {
        Box::pin(self.execute(dir, args, &[], input, &mut output)).await
    }

    /// Runs the program with these secrets in its environment, and returns its stdout.
    pub async fn output_with_secrets(
        &self,
        args: &[OsString],
        secrets: &[(&str, &Secret)],
    ) -> Result<String> {
        let mut output = Vec::new();
        Box::pin(self.execute(Path::new("."), args, secrets, &[], &mut |bytes| {
            output.extend_from_slice(bytes)
        }))
        .await?;
        Ok(String::from_utf8_lossy(&output).into())
    }

    /// This function is not generic, so it is compiled once for all callers.
    async fn execute(
        &self,
        dir: &Path,
        args: &[OsString],
        secrets: &[(&str, &Secret)],
        input: &[u8],
        output: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let name = self.name;
        tracing::debug!("running {name} {args:?}");
        let mut child = Command::new(name)
            .current_dir(dir)
            .args(args)
            .envs(secrets.iter().map(|(name, secret)| (name, secret.expose())))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|cause| match cause.kind() {
                ErrorKind::NotFound => {
                    Error::input(format!("{name} is not on the PATH")).hint(self.install_hint)
                }
                _ => Error::failed(format!("cannot start {name}: {cause}")),
            })?;

        let mut stderr = Vec::new();
        let keep_end = |bytes: &[u8]| {
            stderr.extend_from_slice(bytes);
            stderr.drain(..stderr.len().saturating_sub(MAX_STDERR_BYTES));
        };
        let stdin = child.stdin.take();
        // A write error is ignored, because a program that stops reading reports why in its exit
        // status.
        let feed = async { stdin?.write_all(input).await.ok() };
        let (out, err) = (child.stdout.take(), child.stderr.take());
        let finished =
            async { tokio::join!(child.wait(), feed, drain(out, output), drain(err, keep_end)).0 };
        let status = interrupt::abortable(tokio::time::timeout(self.deadline, finished))
            .await?
            .map_err(|_| Error::failed(format!("{name} did not finish in {:?}", self.deadline)))?
            .map_err(|cause| Error::failed(format!("cannot wait for {name}: {cause}")))?;
        if status.success() || status.code().is_some_and(|code| Some(code) == self.harmless_exit) {
            return Ok(());
        }
        let message = String::from_utf8_lossy(&stderr);
        Err(Error::failed(format!("{name} failed ({status}): {}", message.trim())))
    }
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>, mut sink: impl FnMut(&[u8])) {
    let Some(mut pipe) = pipe else { return };
    let mut buffer = vec![0; 4096];
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        sink(&buffer[..count]);
    }
}

/// Runs file and CPU work on a thread of its own.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    // tokio compiles its task machinery for each closure type, so it gets one boxed type.
    type Erased = Box<dyn FnOnce() + Send>;
    let (sender, receiver) = oneshot::channel();
    let stopped = |cause: &dyn Display| Error::failed(format!("a worker thread stopped: {cause}"));
    let work: Erased = Box::new(move || drop(sender.send(work())));
    tokio::task::spawn_blocking(work).await.map_err(|cause| stopped(&cause))?;
    receiver.await.map_err(|cause| stopped(&cause))?
}

/// Waits for async work from inside [`blocking`].
pub fn wait<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(work)
}
