"""The guests' LAN. Its namespaces have no name, so they disappear when their last process ends.

slirp4netns carries traffic out through ordinary sockets. The LAN therefore reaches what this
machine reaches, and this machine's own links, routes and firewall stay as they are.
"""

import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

from checks import Failure

PREFIX = "10.77.1"
SUBNET, ROUTER, VIP = f"{PREFIX}.0/24", f"{PREFIX}.1", f"{PREFIX}.10"
# slirp4netns forwards this address to the machine's own resolver.
RESOLVER = "10.0.2.3"
# The kernel ends a child that is started this way even if the suite gets SIGKILL.
DIE_WITH_PARENT = ["setpriv", "--pdeathsig", "KILL"]
MASQUERADE = """
add table ip nat
add chain ip nat out { type nat hook postrouting priority srcnat; }
add rule ip nat out oifname uplink masquerade
"""


class Network:
    """Runs programs on the LAN's router. Closing `stack` ends all of them."""

    def __init__(self, stack: ExitStack, folder: Path, logs: Path):
        self.stack, self.folder, self.logs = stack, folder, logs
        self.daemons: dict[str, subprocess.Popen] = {}
        self.holder = self._make_namespaces()
        self._add_uplink()
        self.run("ip", "link", "add", "lan", "up", "type", "bridge", "forward_delay", "0")
        self.run("ip", "address", "add", f"{ROUTER}/24", "dev", "lan")
        self.run("sysctl", "--quiet", "net.ipv4.ip_forward=1")
        self.run("nft", MASQUERADE)
        # The host's resolv.conf often names a loopback address, which the namespace cannot reach.
        (folder / "resolv.conf").write_text(f"nameserver {RESOLVER}\n")
        self.run("mount", "--bind", folder / "resolv.conf", "/etc/resolv.conf")

    def command(self, *words: object) -> list[str]:
        enter = ["nsenter", f"--target={self.holder}", "--user", "--net", "--mount"]
        enter += ["--preserve-credentials", "env", f"--chdir={self.folder}"]
        return [*enter, *DIE_WITH_PARENT, *map(str, words)]

    def run(self, *words: object) -> None:
        if subprocess.run(self.command(*words), check=False).returncode != 0:
            raise Failure(f"`{' '.join(map(str, words))}` failed")

    def start(self, name: str, *words: object) -> None:
        self._spawn(name, self.command(*words))

    def add_tap(self, name: str) -> None:
        self.run("ip", "tuntap", "add", name, "mode", "tap")
        self.run("ip", "link", "set", name, "master", "lan", "up")

    def serve_dhcp(self, addresses_by_mac: dict[str, str]) -> None:
        # With --no-daemon, dnsmasq does not switch to another user. The namespace has no other.
        flags = ["--no-daemon", "--conf-file=/dev/null", "--no-hosts", "--leasefile-ro"]
        flags += ["--interface=lan", "--dhcp-authoritative", f"--dhcp-range={PREFIX}.0,static"]
        hosts = [f"--dhcp-host={mac},{address},24h" for mac, address in addresses_by_mac.items()]
        self.start("dnsmasq", "dnsmasq", *flags, *hosts)

    def check_daemons(self) -> None:
        for name, process in self.daemons.items():
            if process.poll() is not None:
                raise Failure(f"{name} exited with {process.returncode}; see {name}.log")

    def _spawn(self, name: str, command: list[str], **options) -> subprocess.Popen:
        with (self.logs / f"{name}.log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = self.stack.enter_context(subprocess.Popen(command, **streams | options))
        self.stack.callback(process.kill)
        self.daemons[name] = process
        return process

    def _make_namespaces(self) -> int:
        unshare = ["unshare", "--user", "--map-root-user", "--net", "--mount"]
        hold = [*DIE_WITH_PARENT, "sh", "-c", "ip link set lo up && echo && exec sleep infinity"]
        holder = self._spawn("unshare", [*unshare, *hold], stdout=subprocess.PIPE)
        if not holder.stdout.readline():
            raise Failure("cannot make a user namespace; see unshare.log and docs/live.md")
        return holder.pid

    def _add_uplink(self) -> None:
        reader, writer = os.pipe()
        flags = ["--configure", "--disable-host-loopback", f"--ready-fd={writer}"]
        slirp = [*DIE_WITH_PARENT, "slirp4netns", *flags, str(self.holder), "uplink"]
        with open(reader, "rb") as ready:
            with open(writer, "wb"):
                self._spawn("slirp4netns", slirp, pass_fds=[writer])
            if not ready.read(1):
                raise Failure("slirp4netns did not start; see slirp4netns.log")
