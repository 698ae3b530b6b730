//! Runs talosimg on a pseudo-terminal, so that a test can answer its prompts.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, ChildStderr};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::sandbox::Sandbox;

/// A talosimg process whose stdin is a terminal. Its stderr is a pipe.
pub struct TerminalSession {
    child: Child,
    keyboard: File,
    stderr: ChildStderr,
}

impl TerminalSession {
    pub fn start(sandbox: &Sandbox, arguments: &str) -> Self {
        let keyboard = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
        let terminal = ptsname(&keyboard, Vec::new()).unwrap().into_string().unwrap();
        let mut child =
            sandbox.command(arguments).stdin(File::open(terminal).unwrap()).spawn().unwrap();
        Self { stderr: child.stderr.take().unwrap(), keyboard: keyboard.into(), child }
    }

    /// Waits for the next prompt, and returns everything that was printed since the previous one.
    #[track_caller]
    pub fn wait_for_prompt(&mut self) -> String {
        let (mut said, mut byte) = (Vec::new(), [0]);
        while !said.ends_with(b"[y/N] ") {
            let has_more = self.stderr.read_exact(&mut byte).is_ok();
            assert!(has_more, "it asked nothing:\n{}", String::from_utf8_lossy(&said));
            said.extend(byte);
        }
        String::from_utf8(said).unwrap()
    }

    pub fn answer(&mut self, word: &str) {
        writeln!(self.keyboard, "{word}").unwrap();
    }

    #[track_caller]
    pub fn exits(mut self, code: i32) {
        let mut said = String::new();
        self.stderr.read_to_string(&mut said).unwrap();
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{said}");
    }
}

impl Drop for TerminalSession {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
