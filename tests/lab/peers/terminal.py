"""Runs a command on a terminal, and closes that when stdin ends. Exits as the command does."""

import contextlib
import os
import pty
import select
import signal
import sys
import time

pid, terminal = pty.fork()
if pid == 0:
    # The tests themselves may run under nohup.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    os.execvpe(sys.argv[1], sys.argv[1:], {**os.environ, "TERM": "xterm"})

# Reading fails once the command has let go of the terminal, as nohup does.
with contextlib.suppress(OSError):
    while sys.stdin not in select.select([sys.stdin, terminal], [], [])[0]:
        os.read(terminal, 65536)
sys.stdin.read()
os.close(terminal)
# A shell passes its own hangup on to its jobs, so they get two.
time.sleep(0.2)
os.kill(pid, signal.SIGHUP)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
