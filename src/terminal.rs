//! The terminal that progress bars are drawn on. The user may close it at any time.

use std::io;

use console::Term;
use indicatif::{ProgressDrawTarget, TermLike};

const DRAWS_A_SECOND: u8 = 20;

pub fn draw_target() -> ProgressDrawTarget {
    ProgressDrawTarget::term_like_with_hz(Box::new(Stderr(Term::buffered_stderr())), DRAWS_A_SECOND)
}

/// Stderr without write errors. indicatif panics if a write fails, which would end a cleanup
/// half-way. The terminal is buffered, so only `flush` writes and has an error to ignore.
#[derive(Debug)]
struct Stderr(Term);

impl TermLike for Stderr {
    fn flush(&self) -> io::Result<()> {
        self.0.flush().or(Ok(()))
    }

    fn width(&self) -> u16 {
        self.0.width()
    }

    fn height(&self) -> u16 {
        self.0.height()
    }

    fn move_cursor_up(&self, lines: usize) -> io::Result<()> {
        self.0.move_cursor_up(lines)
    }

    fn move_cursor_down(&self, lines: usize) -> io::Result<()> {
        self.0.move_cursor_down(lines)
    }

    fn move_cursor_right(&self, columns: usize) -> io::Result<()> {
        self.0.move_cursor_right(columns)
    }

    fn move_cursor_left(&self, columns: usize) -> io::Result<()> {
        self.0.move_cursor_left(columns)
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.0.write_line(text)
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        self.0.write_str(text)
    }

    fn clear_line(&self) -> io::Result<()> {
        self.0.clear_line()
    }
}
