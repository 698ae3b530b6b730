"""Read a node's state with talosctl, which shares no code with talosimg."""

import json
import re
import subprocess
from dataclasses import dataclass

from checks import NoAnswer
from guests import Guest
from network import Network

# The key in the META partition under which Talos stores the image to roll back to.
UPGRADE_KEY = 6


@dataclass(frozen=True)
class NodeClient:
    network: Network
    guest: Guest
    # Only a node in maintenance mode answers a client that has no certificate.
    insecure: bool = False

    def talosctl(self, *words: str) -> str:
        self.network.check_daemons()
        access = "--insecure" if self.insecure else "--talosconfig=.talosimg/talosconfig"
        node = [f"--endpoints={self.guest.address}", f"--nodes={self.guest.address}"]
        command = self.network.command("timeout", "60", "talosctl", *words, access, *node)
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            reason = result.stderr.strip() or f"exit code {result.returncode}"
            raise NoAnswer(f"`talosctl {' '.join(words)}` on {self.guest.name}: {reason}")
        return result.stdout

    def resources(self, kind: str) -> dict[str, dict]:
        """Return each resource's spec by its id. talosctl prints one JSON document for each."""
        text, specs = self.talosctl("get", kind, "--output=json"), {}
        while text := text.lstrip():
            resource, end = json.JSONDecoder().raw_decode(text)
            specs[str(resource["metadata"]["id"])], text = resource["spec"], text[end:]
        return specs

    def read(self, path: str) -> str:
        return self.talosctl("read", path).strip()

    def stage(self) -> str | None:
        return self.resources("machinestatuses").get("machine", {}).get("stage")

    def version(self) -> str | None:
        found = re.search(r"^VERSION_ID=(.*)$", self.read("/etc/os-release"), re.MULTILINE)
        return found and found[1]

    def schematic(self) -> str | None:
        extensions = [spec["metadata"] for spec in self.resources("extensionstatuses").values()]
        return next((each["version"] for each in extensions if each["name"] == "schematic"), None)

    def kubernetes_versions(self) -> set[str]:
        """Return the tags of the kubelet's image and of those that the static pods run."""
        pods = self.resources("staticpodstatuses").values()
        images = [status["image"] for pod in pods for status in pod.get("containerStatuses", [])]
        images.append(self.resources("kubeletspecs")["kubelet"]["image"])
        return {image.split("@")[0].rsplit(":", 1)[-1] for image in images}

    def boot_id(self) -> str:
        return self.read("/proc/sys/kernel/random/boot_id")

    def takes_pods(self) -> bool:
        """Whether the node's Kubernetes Node is Ready and not cordoned."""
        status = self.resources("nodestatuses").get(self.guest.name)
        return bool(status and status["nodeReady"] and not status["unschedulable"])

    def can_roll_back(self) -> bool:
        # Talos names the key 0x06, which talosctl's JSON turns into the number 6.
        return any(int(key, 0) == UPGRADE_KEY for key in self.resources("metakeys"))

    def etcd_members(self) -> list[str]:
        header, *rows = self.talosctl("etcd", "members").splitlines()
        column = header.split().index("HOSTNAME")
        return sorted(row.split()[column] for row in rows)
