"""Run a command on a terminal, and close the terminal when stdin ends.

The exit code is that of the command.
"""

import contextlib
import os
import pty
import select
import signal
import sys
import time

pid, terminal = pty.fork()
if pid == 0:
    # Restore SIGHUP, which is ignored if the tests themselves run under nohup.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    os.execvpe(sys.argv[1], sys.argv[1:], {**os.environ, "TERM": "xterm"})

# Reading fails once the command has closed its end of the terminal, as nohup does.
with contextlib.suppress(OSError):
    while sys.stdin not in select.select([sys.stdin, terminal], [], [])[0]:
        os.read(terminal, 65536)
sys.stdin.read()
os.close(terminal)
# Send a second SIGHUP, as a shell does when it passes its own hangup on to its jobs.
time.sleep(0.2)
os.kill(pid, signal.SIGHUP)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
