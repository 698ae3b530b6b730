"""The QEMU machines that become the cluster's nodes."""

import os
from dataclasses import dataclass
from pathlib import Path

from network import PREFIX, Network

INSTALL_DISK = "/dev/vda"


@dataclass(frozen=True)
class Guest:
    name: str
    role: str
    octet: int

    @property
    def address(self) -> str:
        return f"{PREFIX}.{self.octet}"

    @property
    def mac(self) -> str:
        return f"52:54:00:77:01:{self.octet:02x}"

    def boot(self, network: Network, iso: Path, memory: int) -> None:
        """Start the guest. It boots the ISO while its disk is empty, and the disk from then on."""
        disk = f"{self.name}.qcow2"
        network.run("qemu-img", "create", "-q", "-f", "qcow2", disk, "12G")
        network.add_tap(self.name)
        options = [
            ("accel", "kvm" if has_kvm() else "tcg"),
            ("smp", 2),
            ("machine", "q35"),
            ("cpu", "max"),
            ("m", memory),
            ("uuid", f"01020304-0506-4708-890a-{self.mac.replace(':', '')}"),
            ("display", "none"),
            ("serial", f"file:{network.logs / self.name}-serial.log"),
            ("device", "virtio-rng-pci"),
            ("drive", f"id=disk,if=none,format=qcow2,cache=unsafe,file={disk}"),
            ("device", "virtio-blk-pci,drive=disk,bootindex=1"),
            ("drive", f"id=iso,if=none,format=raw,media=cdrom,file={str(iso).replace(',', ',,')}"),
            ("device", "ide-cd,drive=iso,bootindex=2"),
            ("netdev", f"tap,id=lan,ifname={self.name},script=no,downscript=no"),
            ("device", f"virtio-net-pci,netdev=lan,mac={self.mac},romfile="),
        ]
        flags = [word for name, value in options for word in (f"-{name}", value)]
        network.start(f"{self.name}-qemu", "nice", "qemu-system-x86_64", "-nodefaults", *flags)


def make_guests(control_planes: int, workers: int) -> list[Guest]:
    guests = [Guest(f"cp-{n}", "controlplane", 10 + n) for n in range(1, control_planes + 1)]
    return guests + [Guest(f"worker-{n}", "worker", 20 + n) for n in range(1, workers + 1)]


def has_kvm() -> bool:
    # Some virtual machines have a /dev/kvm that opens, but no processor support to run a kernel.
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return bool(flags & {"vmx", "svm"}) and os.access("/dev/kvm", os.R_OK | os.W_OK)
