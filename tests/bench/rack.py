"""Boot a whole rack from `serve` with a reload in the middle, and then flood it with made-up MACs.

The clients run in another network namespace, so this suite needs root.
"""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import factory
from build import RUN, clear_folders, environment
from measure import TALOSIMG, WORK
from serve import LAB, LAB_ENV, OURS, await_port, started

MACHINES, MADE_UP = 250, 100_000
IPXE_FEATURES = bytes([175, 9, 0x13, 1, 1, 0x18, 1, 1, 0x24, 1, 1])


def mac_of(number: int, first: int = 0x52) -> bytes:
    return bytes([first, 0x54]) + number.to_bytes(4)


def discover(mac: bytes, options: bytes = b"") -> bytes:
    head = bytes([1, 1, 6, 0]) + mac[2:] + bytes(20) + mac + bytes(202)
    return head + bytes([99, 130, 83, 99, 53, 1, 1, 93, 2, 0, 7]) + options + b"\xff"


class Dhcp(asyncio.DatagramProtocol):
    """The machines share one socket, because offers are broadcast to one port."""

    def __init__(self) -> None:
        self.offers: dict[bytes, asyncio.Future[str]] = {}

    def connection_made(self, transport: asyncio.DatagramTransport) -> None:
        self.transport = transport

    def datagram_received(self, data: bytes, _: object) -> None:
        offer = self.offers.pop(data[28:34], None)
        if offer and not offer.done():
            offer.set_result(data[108:236].rstrip(b"\0").decode())

    async def boot_file(self, mac: bytes, options: bytes = b"") -> str:
        """Ask as firmware does: up to four times, and wait longer each time."""
        for seconds in 2, 4, 8, 16:
            offer = self.offers[mac] = asyncio.get_running_loop().create_future()
            self.transport.sendto(discover(mac, options), ("255.255.255.255", 67))
            if (await asyncio.wait([offer], timeout=seconds))[0]:
                return offer.result()
        raise TimeoutError("no offer")


async def output(*command: str) -> str:
    process = await asyncio.create_subprocess_exec(
        *command, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    text, complaint = await process.communicate()
    if process.returncode:
        raise OSError(f"{command} failed: {complaint!r}")
    return text.decode()


async def boot(dhcp: Dhcp, mac: bytes, loader: bytes) -> None:
    name, copy = await dhcp.boot_file(mac), RUN / "out" / mac.hex()
    await output("atftp", "--option", "blksize 1468", "-g", "-r", name, "-l", str(copy), OURS)
    assert copy.read_bytes() == loader
    script = await output("curl", "-fsS", await dhcp.boot_file(mac, IPXE_FEATURES))
    for url in re.findall(r"^(?:kernel|initrd) (\S+)", script, re.MULTILINE):
        await output("curl", "-fsSo", "/dev/null", url)


async def open_dhcp() -> Dhcp:
    udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    udp.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
    udp.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
    udp.bind(("", 68))
    return (await asyncio.get_running_loop().create_datagram_endpoint(Dhcp, sock=udp))[1]


async def boot_all(loader: Path) -> None:
    dhcp, expected = await open_dhcp(), loader.read_bytes()
    await asyncio.gather(*[boot(dhcp, mac_of(n), expected) for n in range(MACHINES)])


async def flood() -> None:
    """A listed machine asks after every hundred, so that no request is lost in a full buffer."""
    dhcp = await open_dhcp()
    for number in range(MADE_UP):
        dhcp.transport.sendto(discover(mac_of(number, 0x06)), ("255.255.255.255", 67))
        if number % 100 == 99:
            await dhcp.boot_file(mac_of(0))


def project(ipxe: Path, argument: str) -> str:
    nodes = [f"n-{n}: {{mac: '{mac_of(n).hex(':')}'}}" for n in range(MACHINES)]
    return (
        f"version: 1\ntalos: {factory.VERSION}\nimages: {{node: {{kernelArgs: [{argument}]}}}}\n"
        f"targets: {{lan: {{type: pxe}}}}\nserve: {{interface: eth0, ipxeDir: {ipxe}}}\n"
        "cluster:\n  name: rack\n  endpoint: {vip: 10.77.0.9}\n  pools:\n"
        f"    cp: {{role: controlplane, installDisk: /dev/sda, nodes: {{{nodes[0]}}}}}\n"
        f"    web: {{installDisk: /dev/sda, nodes: {{{', '.join(nodes[1:])}}}}}\n"
    )


def peak_mib(pid: int) -> float:
    [peak] = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(peak) / 1024


def run() -> None:
    folder, ipxe = WORK / "rack", Path(os.environ["TALOSIMG_TEST_NETBOOT"]) / "ipxe"
    subprocess.run(["rm", "-rf", folder], check=True)
    for own in folder, RUN / "out":
        own.mkdir(parents=True, exist_ok=True)
    file, log = folder / "talosimg.yaml", folder / "events"
    file.write_text(project(ipxe, "before"))

    def events() -> list[str]:
        return [json.loads(line)["event"] for line in log.read_text().split("\n")[:-1]]

    with factory.serve() as url, ExitStack() as stack:
        env = {"PATH": os.environ["PATH"], **LAB_ENV, **environment(url)}
        subprocess.run([LAB, "up"], check=True, env=env)
        stack.callback(subprocess.run, [LAB, "down"], check=True, env=env)
        # The server's namespace cannot reach the Factory, so both images are fetched beforehand.
        for argument in "after", "before":
            file.write_text(project(ipxe, argument))
            for command in "build --format pxe -o out", "render":
                prefill = [TALOSIMG, *command.split(), "-f", file]
                subprocess.run(prefill, check=True, cwd=RUN, env=env, capture_output=True)
        serve = f"exec {TALOSIMG} serve -q --json --offline --any -f {file} >{log}"
        server = stack.enter_context(started("sh", "-c", serve, env=env))
        await_port(OURS, env)
        clients = [LAB, "client", sys.executable, __file__]

        start = time.perf_counter()
        with subprocess.Popen([*clients, ipxe / "snponly.efi"], env=env) as booting:
            while events().count("script") < MACHINES / 2 and booting.poll() is None:
                time.sleep(0.05)
            file.write_text(project(ipxe, "after"))
        seconds, seen = time.perf_counter() - start, events()
        assert booting.returncode == 0 and seen.count("kernel") == MACHINES
        later = seen[seen.index("reloaded") :].count("kernel")
        print(f"\n{MACHINES} machines booted in {seconds:.1f} s, and none failed.")
        print(f"{later} of them finished after the reload. Peak: {peak_mib(server.pid):.0f} MiB.")

        start = time.perf_counter()
        subprocess.run(clients, check=True, env=env)
        seconds = time.perf_counter() - start
        time.sleep(2)
        stored = folder / ".talosimg" / "machines.json"
        count, size = len(json.loads(stored.read_text())["machines"]), stored.stat().st_size
        subprocess.run([*clients, ipxe / "snponly.efi"], check=True, env=env)
        print(f"\n{MADE_UP} made-up MACs took {seconds:.1f} s. {count} are kept, in {size} bytes.")
        print(f"The listed machines then booted again. Peak: {peak_mib(server.pid):.0f} MiB.")
    clear_folders("out", "cache")


if __name__ == "__main__":
    asyncio.run(boot_all(Path(sys.argv[1])) if sys.argv[1:] else flood())
