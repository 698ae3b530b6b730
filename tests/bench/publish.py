"""Compare `publish` to a real Glance with curl, xz and the official OpenStack client."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import factory
from build import clear_folders, environment
from measure import ROOT, TALOSIMG, Case, compare

CLIENT = shlex.quote(os.environ.get("OPENSTACK_LAB_VENV", "") + "/bin/openstack")
PUBLISH = f"{shlex.quote(str(TALOSIMG))} publish -q --to openstack --talos {factory.VERSION}"


@contextmanager
def openstack() -> Iterator[Path]:
    lab = ROOT / "tests" / "lab" / "openstack-lab"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([lab, "start", folder], check=True, stdout=subprocess.DEVNULL)
        try:
            yield Path(folder)
        finally:
            subprocess.run([lab, "stop", folder], check=True)


def run() -> None:
    for ending, scale in [("raw.xz", 1), ("qcow2.xz", 1), ("qcow2.xz", 10)]:
        factory.disk(ending, scale)
    with openstack() as lab:
        cloud = {"OS_CLIENT_CONFIG_FILE": str(lab / "clouds.yaml"), "OS_CLOUD": "lab"}

        def reset() -> None:
            clear_folders("out", "cache")
            delete = f"{CLIENT} image list -f value -c ID | xargs -r {CLIENT} image delete"
            if any((lab / "images").iterdir()):
                subprocess.run(delete, shell=True, check=True, env={**os.environ, **cloud})

        def case(name: str, command: str, ending: str, scale: int = 1) -> Case:
            def same_bytes() -> None:
                [stored] = (lab / "images").iterdir()
                subprocess.run(["cmp", stored, factory.disk(ending, scale)], check=True)

            return Case(name, command, reset, same_bytes)

        with factory.serve() as url:
            peer = (
                f"curl -fsS {url}/image/id/{factory.VERSION}/openstack-amd64.raw.xz"
                " | xz -T0 -d >out/disk.raw"
                f" && {CLIENT} image create --disk-format raw --file out/disk.raw talos"
            )
            cases = [
                case("`talosimg publish`", PUBLISH, "qcow2"),
                Case("the same, unchanged rerun", PUBLISH, lambda: clear_folders("cache")),
                case("`talosimg publish --os-format raw`", f"{PUBLISH} --os-format raw", "raw"),
                case("`curl | xz -T0 -d`, then `openstack image create`", peer, "raw"),
            ]
            compare("Publishing that disk to Glance", cases, 3, environment(url) | cloud)
        with factory.serve(10) as url:
            cases = [case("`talosimg publish`", PUBLISH, "qcow2", 10)]
            compare("Publishing ten times that disk", cases, 1, environment(url) | cloud)
    clear_folders("out", "cache")
