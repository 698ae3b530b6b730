#!/usr/bin/env python3
"""Run talosimg against real Talos under QEMU: up, patches, upgrades, a restore and a reset."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from checks import Failure, say
from guests import has_kvm
from network import Network
from scenario import Scenario

HERE = Path(__file__).resolve().parent
TARGET = HERE.parents[1] / "target"
PROGRAMS = """dnsmasq ip kubectl mount nft nsenter qemu-img qemu-system-x86_64 setpriv slirp4netns
    sysctl talosctl unshare""".split()


def existing_file(text: str) -> str:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return str(Path(text).resolve())


def schematic(text: str) -> str:
    """Make a file's path absolute, because the project is written to another folder."""
    return existing_file(text) if Path(text).exists() or "/" in text else text


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="just live", description=__doc__)
    add = parser.add_argument
    add("factory", metavar="FACTORY_URL", help="an Image Factory, not on a loopback address")
    add("--talos", default="latest", metavar="VERSION", help="what to install (default: latest)")
    add("--kubernetes", metavar="VERSION", help="default: the one that goes with that Talos")
    add("--upgrade-talos", metavar="VERSION", help="what to upgrade to (default: the same Talos)")
    add("--upgrade-kubernetes", metavar="VERSION", help="default: another patch of the same minor")
    add(
        "--upgrade-schematic",
        type=schematic,
        default=str(HERE / "upgrade.yaml"),
        metavar="SCHEMATIC",
        help="a file, preset or id to upgrade to (default: one that adds util-linux-tools)",
    )
    # talosimg refuses to upgrade an etcd of two members.
    add("--control-planes", type=int, choices=(1, 3, 5), default=1, help="default: 1")
    add("--workers", type=int, choices=range(10), default=0, metavar="N", help="default: 0")
    add(
        "--patch",
        type=existing_file,
        action="append",
        default=[],
        metavar="FILE",
        help="a config patch for every node; repeatable",
    )
    add("--memory", type=int, default=2560, metavar="MIB", help="of each guest (default: 2560)")
    add("--timeout", type=int, default=20, metavar="MINUTES", help="of each wait (default: 20)")
    add(
        "--talosimg",
        type=existing_file,
        default=str(TARGET / "debug" / "talosimg"),
        metavar="FILE",
        help="the binary to test (default: this checkout's)",
    )
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        sys.exit(f"error: not on the PATH: {', '.join(missing)}; see docs/live.md")
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))

    (TARGET / "live").mkdir(parents=True, exist_ok=True)
    logs = Path(tempfile.mkdtemp(prefix="logs-", dir=TARGET / "live"))
    say(f"guests run {'with KVM' if has_kvm() else 'under emulation'}; logs are in {logs}")
    try:
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=logs.parent))
            Scenario(options, Network(stack, Path(folder), logs)).run()
    except Failure as failure:
        sys.exit(f"error: {failure}\nThe serial consoles and other logs are in {logs}")
    shutil.rmtree(logs)
    say("passed")


if __name__ == "__main__":
    main()
