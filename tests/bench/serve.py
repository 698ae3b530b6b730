"""Compare `serve` with dnsmasq and nginx, using 100 clients in another network namespace.

This suite needs root.
"""

import filecmp
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import factory
from build import BUILD, RUN, clear_folders, environment
from measure import ROOT, TALOSIMG, WORK, Case, compare

LAB = ROOT / "tests" / "lab" / "netboot-lab"
# Checksum offload stays on, as on a real network card. Without it no server could use sendfile.
LAB_ENV = {"LAB": "bench", "OFFLOAD": "1"}
OURS, PEERS = "10.77.0.2", "10.77.0.4"
FOLDER = "boot/52-54-00-00-00-01/amd64"
CLIENTS = 100
NGINX = """daemon off; user root; worker_processes 2; pid {root}/pid; events {{}}
http {{ access_log off; sendfile on; server {{ listen {address}:8480; root {root}; }} }}"""


@contextmanager
def started(*command: object, env: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen([LAB, "exec", *map(str, command)], env=env, cwd=RUN) as process:
        try:
            yield process
        finally:
            process.terminate()


def await_port(address: str, env: dict[str, str]) -> None:
    for _ in range(300):
        probe = [LAB, "client", "curl", "-so/dev/null", f"http://{address}:8480/"]
        if subprocess.run(probe, env=env, check=False).returncode == 0:
            return
        time.sleep(0.1)
    raise TimeoutError(f"nothing answers at {address}")


def clients(command: str) -> str:
    return f"seq {CLIENTS} | {LAB} client xargs -P{CLIENTS} -I@ {command}"


def tftp_case(name: str, address: str, loader: Path, options: str = "") -> Case:
    def all_files_match() -> None:
        fetched = list((RUN / "out").iterdir())
        assert len(fetched) == CLIENTS
        assert all(filecmp.cmp(file, loader, shallow=False) for file in fetched)

    atftp = f"atftp --option 'blksize 1468' {options} -g -r {FOLDER}/snponly.efi -l out/@ {address}"
    return Case(name, clients(atftp), lambda: clear_folders("out"), all_files_match)


def http_case(name: str, address: str, image: Path, env: dict[str, str]) -> Case:
    url = f"http://{address}:8480/{FOLDER}/initramfs.xz"

    def same_image() -> None:
        fetch = [LAB, "client", "curl", "-fsS", url]
        assert subprocess.check_output(fetch, env=env) == image.read_bytes()

    return Case(name, clients(f"curl -fsS -o /dev/null {url}"), check=same_image)


def run() -> None:
    root = WORK / "served"
    (root / FOLDER).mkdir(parents=True, exist_ok=True)
    RUN.mkdir(exist_ok=True)
    ipxe = Path(os.environ["TALOSIMG_TEST_NETBOOT"]) / "ipxe"
    loader = Path(shutil.copy(ipxe / "snponly.efi", root / FOLDER))
    image = root / FOLDER / "initramfs.xz"
    shutil.copy(factory.netboot_file("initramfs-amd64.xz") or "", image)
    (root / "nginx.conf").write_text(NGINX.format(root=root, address=PEERS))
    with factory.serve() as url, ExitStack() as stack:
        env = {"PATH": os.environ["PATH"], **LAB_ENV, **environment(url)}
        prefill = BUILD.replace("raw", "pxe")
        subprocess.run(prefill, shell=True, check=True, cwd=RUN, env=env, capture_output=True)
        subprocess.run([LAB, "up"], check=True, env=env)
        stack.callback(subprocess.run, [LAB, "down"], check=True, env=env)
        second = [LAB, "exec", "ip", "addr", "add", f"{PEERS}/24", "dev", "eth0"]
        subprocess.run(second, check=True, env=env)
        flags = f"-q --interface eth0 --any --offline --talos {factory.VERSION} --ipxe-dir {ipxe}"
        dnsmasq = f"-k -C /dev/null --user=root --pid-file --port=0 -z -a {PEERS} --quiet-tftp"
        tftp = f"--enable-tftp --tftp-max=256 --tftp-root={root}"
        ours, *_ = [
            stack.enter_context(started(*command, env=env))
            for command in [
                [TALOSIMG, "serve", *flags.split()],
                ["dnsmasq", *dnsmasq.split(), *tftp.split()],
                ["nginx", "-e", "stderr", "-c", root / "nginx.conf"],
            ]
        ]
        for address in OURS, PEERS:
            await_port(address, env)
        cases = [
            tftp_case("`talosimg serve`", OURS, loader),
            tftp_case("dnsmasq", PEERS, loader),
            tftp_case("`talosimg serve`, window 4", OURS, loader, "--option 'windowsize 4'"),
            tftp_case("dnsmasq, window 4", PEERS, loader, "--option 'windowsize 4'"),
        ]
        compare(f"{CLIENTS} TFTP clients, {loader.stat().st_size} bytes each", cases, 15, env)
        cases = [
            http_case("`talosimg serve`", OURS, image, env),
            http_case("nginx", PEERS, image, env),
        ]
        compare(f"{CLIENTS} HTTP clients, 95 MiB each", cases, 9, env)
        [peak] = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{ours.pid}/status").read_text())
        print(f"\nThe peaks above are a client's. That of `serve` was {int(peak) / 1024:.0f} MiB.")
    clear_folders("out", "cache")
