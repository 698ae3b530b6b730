"""Compare `render` with talosctl, and time `up` on few and on many stand-in nodes."""

import re
import shlex
import statistics
import subprocess

from build import clear_folders, environment
from measure import ROOT, TALOSIMG, WORK, Case, compare

REHEARSE = ROOT / "target" / "release" / "examples" / "rehearse"
INSTALL_SECONDS = 10
ROUNDS = 3


def render() -> None:
    folder = WORK / "cluster"
    folder.mkdir(parents=True, exist_ok=True)
    nodes = [f"n-{n}: {{address: 127.0.1.{n}}}" for n in range(1, 101)]
    project = (
        "version: 1\ntalos: v1.12.6\ntargets: {booted: {type: existing}}\n"
        "cluster:\n  name: lab\n  endpoint: {vip: 127.0.0.9}\n  pools:\n"
        f"    cp: {{role: controlplane, installDisk: /dev/sda, nodes: {{{', '.join(nodes[:3])}}}}}\n"
        f"    web: {{installDisk: /dev/sda, nodes: {{{', '.join(nodes[3:])}}}}}\n"
    )

    (folder / "talosimg.yaml").write_text(project)
    (folder / "documents.yaml").write_text(
        project.replace("v1.12.6", "v1.14.7").replace("lab\n", "lab\n  contract: v1.14\n")
    )

    def case(name: str, command: str, files: int) -> Case:
        def has_all_files() -> None:
            assert len(list((WORK / "run" / "out").iterdir())) == files

        return Case(name, command, lambda: clear_folders("out"), has_all_files)

    ours = f"{shlex.quote(str(TALOSIMG))} render -q -f ../cluster --out out"
    peer = "talosctl gen config lab https://127.0.0.9:6443 -o out 2>/dev/null"
    cases = [
        case("`talosimg render`, 100 nodes", ours, 101),
        case(
            "the same with contract v1.14", ours.replace("cluster", "cluster/documents.yaml"), 101
        ),
        case(
            "`talosctl gen config --with-secrets`",
            f"{peer} --with-secrets ../cluster/secrets.yaml",
            3,
        ),
        case("`talosctl gen config`", peer, 3),
    ]
    compare("Rendering machine configs", cases, 15, environment("http://127.0.0.1:1"))


def seconds_for_up(nodes: int) -> float:
    flags = f"--stand-in-api --workers {nodes - 3} --install-seconds {INSTALL_SECONDS}"
    finished = subprocess.run(
        [REHEARSE, "existing", *flags.split()], check=True, capture_output=True, text=True
    )
    [seconds] = re.findall(r"up took ([\d.]+) s", finished.stdout)
    return float(seconds)


def run() -> None:
    render()
    few, many = zip(*[(seconds_for_up(3), seconds_for_up(100)) for _ in range(ROUNDS)], strict=True)
    print(f"\n`up` with an install of {INSTALL_SECONDS} s, median of {ROUNDS}\n")
    print("| Nodes | Seconds | Range | Against the first |\n|---|---|---|---|")
    for nodes, times in [(3, few), (100, many)]:
        median = statistics.median(times)
        ratio = median / statistics.median(few)
        print(f"| {nodes} | {median:.2f} | {min(times):.2f}-{max(times):.2f} | {ratio:.2f}x |")
