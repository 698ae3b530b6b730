"""Compare `build --format raw` with curl piped into xz, and with curl piped into zstd."""

import shlex
import shutil
import subprocess

import factory
from measure import TALOSIMG, WORK, Case, compare

RUN = WORK / "run"
BUILD = f"{shlex.quote(str(TALOSIMG))} build -q --format raw --talos {factory.VERSION}"


def clear_folders(*folders: str) -> None:
    for folder in folders:
        shutil.rmtree(RUN / folder, ignore_errors=True)
        (RUN / folder).mkdir()


def case(name: str, command: str, scale: int, emptied: tuple[str, ...] = ("out", "cache")) -> Case:
    def same_disk() -> None:
        [built] = (RUN / "out").iterdir()
        wanted = factory.disk("raw", scale)
        assert built.stat().st_size == wanted.stat().st_size
        subprocess.run(["qemu-img", "compare", "-qf", "raw", "-Fraw", built, wanted], check=True)

    return Case(name, command, lambda: clear_folders(*emptied), same_disk)


def environment(url: str) -> dict[str, str]:
    return {"TALOSIMG_FACTORY_URL": url, "TALOSIMG_CACHE_DIR": str(RUN / "cache")}


def run() -> None:
    for ending, scale in [("raw.xz", 1), ("raw.zst", 1), ("raw.xz", 10)]:
        factory.disk(ending, scale)
    with factory.serve() as url:
        curl = f"curl -fsS {url}/image/id/{factory.VERSION}/metal-amd64.raw"
        cases = [
            case("`talosimg build`, cold cache", BUILD, 1),
            case("`talosimg build`, warm cache, no output yet", BUILD, 1, ("out",)),
            case("`talosimg build`, unchanged rerun", BUILD, 1, ()),
            case("`curl | xz -T0 -d`", f"{curl}.xz | xz -T0 -d >out/disk", 1),
            case("`curl | zstd -d`", f"{curl}.zst | zstd -qd --sparse -o out/disk", 1),
            Case(
                "`curl` of the xz, not unpacked",
                f"{curl}.xz -o out/xz",
                lambda: clear_folders("out"),
            ),
        ]
        compare("Talos-shaped disk of 4247 MiB", cases, 9, environment(url))
    with factory.serve(10) as url:
        cases = [case("`talosimg build`, cold cache", BUILD, 10)]
        compare("Ten times that disk", cases, 3, environment(url))
    clear_folders("out", "cache")
