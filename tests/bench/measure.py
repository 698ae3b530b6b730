"""Time commands. They run in turns, so that a change in the machine's load affects all alike."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "target" / "bench"
TALOSIMG = ROOT / "target" / "release" / "talosimg"


@dataclass
class Case:
    name: str
    command: str
    prepare: Callable[[], None] = lambda: None
    check: Callable[[], None] = lambda: None
    seconds: list[float] = field(default_factory=list)
    peak_mib: float = 0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def run_once(self, env: dict[str, str]) -> float:
        self.prepare()
        os.sync()
        # GNU time measures the memory, because a direct child would inherit this process's peak.
        memory = WORK / "memory"
        command = ["time", "-f", "%M", "-o", memory, "bash", "-o", "pipefail", "-c", self.command]
        started = time.perf_counter()
        subprocess.run(command, check=True, cwd=WORK / "run", env=env, stdout=subprocess.DEVNULL)
        elapsed = time.perf_counter() - started
        self.peak_mib = max(self.peak_mib, int(memory.read_text()) / 1024)
        return elapsed


def compare(title: str, cases: list[Case], rounds: int, env: dict[str, str]) -> None:
    """Time the cases and print a table.

    The first round is not timed. It warms the page cache and checks each case's result.
    """
    (WORK / "run").mkdir(parents=True, exist_ok=True)
    env = {"PATH": os.environ["PATH"], "HOME": str(WORK / "run"), **env}
    for case in cases:
        case.run_once(env)
        case.check()
    for _ in range(rounds):
        for case in cases:
            case.seconds.append(case.run_once(env))
    print(f"\n{title}, median of {rounds}\n")
    print("| Command | Seconds | Range | Peak MiB | Against the first |\n|---|---|---|---|---|")
    for case in cases:
        spread = f"{min(case.seconds):.3f}-{max(case.seconds):.3f}"
        ratio = f"{case.median / cases[0].median:.2f}x"
        row = [case.name.replace("|", "\\|"), f"{case.median:.3f}", spread, f"{case.peak_mib:.0f}"]
        print(f"| {' | '.join(row)} | {ratio} |", flush=True)
