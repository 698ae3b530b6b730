"""Count the requests that one `up` sends to Hetzner, which allows 3600 in an hour."""

import re
import subprocess

from cluster import REHEARSE

ACTION_SECONDS = 30


def run() -> None:
    print(f"\n`up` on Hetzner, with actions of {ACTION_SECONDS} s\n")
    print("| Nodes | Requests | Seconds |\n|---|---|---|")
    for nodes in (5, 50):
        flags = f"--stand-in-api --workers {nodes - 3} --action-seconds {ACTION_SECONDS}"
        finished = subprocess.run(
            [REHEARSE, "hetzner", *flags.split()], check=True, capture_output=True, text=True
        )
        [(seconds, requests)] = re.findall(
            r"up took ([\d.]+) s and (\d+) requests", finished.stdout
        )
        print(f"| {nodes} | {requests} | {seconds} |")
