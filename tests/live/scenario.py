"""The steps of the live suite. Each checks its outcome by asking the nodes."""

import json
import subprocess
from argparse import Namespace
from functools import partial

from checks import Failure, NoAnswer, expect, expect_within, say
from guests import INSTALL_DISK, make_guests
from network import SUBNET, VIP, Network
from node_client import NodeClient

SYSCTL = "vm.max_map_count"
SYSCTL_FILE = "/proc/sys/vm/max_map_count"
# How long Talos's controllers may take to report a change that has already happened.
LAG_SECONDS = 120
# How long Talos keeps a config that is applied in `try` mode.
TRY_SECONDS = 90
# The exit code of `plan --check` when there is something to do.
PENDING = 3
REFUSED = 2


class Scenario:
    def __init__(self, options: Namespace, network: Network):
        self.options, self.network = options, network
        self.guests = make_guests(options.control_planes, options.workers)
        self.nodes = [NodeClient(network, guest) for guest in self.guests]
        self.confirmed = ["--yes", f"--timeout={options.timeout}m"]
        # The project's values that the steps change.
        self.talos, self.schematic, self.sysctl = options.talos, "default", "262144"
        self.kubernetes = options.kubernetes
        # The artifact that `build --json` last printed for the project's image.
        self.image: dict = {}

    def run(self) -> None:
        patches = (self.change_patch, self.try_patch)
        upgrades = (self.upgrade, self.upgrade_kubernetes)
        for step in (self.boot, self.up, *patches, *upgrades, self.restore, self.reset):
            say(f"== {step.__name__.replace('_', ' ')}")
            step()

    def boot(self) -> None:
        self.write_project()
        self.build()
        self.network.serve_dhcp({guest.mac: guest.address for guest in self.guests})
        for guest in self.guests:
            guest.boot(self.network, self.network.folder / self.image["path"], self.options.memory)
        self.expect_maintenance(self.options.timeout * 60)

    def up(self) -> None:
        self.talosimg("plan", "--check", exit_code=PENDING)
        self.talosimg("up", *self.confirmed)
        self.expect_cluster()

    def change_patch(self) -> None:
        boot_ids = [node.boot_id() for node in self.nodes]
        self.sysctl = "524288"
        self.write_project()
        self.talosimg("plan", "--check", exit_code=PENDING)
        self.talosimg("up", *self.confirmed)
        self.expect_cluster()
        for node, before in zip(self.nodes, boot_ids, strict=True):
            expect(f"{node.guest.name}: rebooted", node.boot_id() != before, False)

    def try_patch(self) -> None:
        """Check that Talos still rolls back a `try` patch after `plan` has run.

        `plan` makes dry runs, and a dry run can cancel that rollback.
        """
        node, tried = self.nodes[0], "1048576"
        subject, read_sysctl = f"{node.guest.name}: {SYSCTL}", partial(node.read, SYSCTL_FILE)
        patch = json.dumps({"machine": {"sysctls": {SYSCTL: tried}}})
        flags = ["--mode=try", f"--timeout={TRY_SECONDS}s", f"--patch={patch}"]
        node.talosctl("patch", "machineconfig", *flags)
        expect_within(TRY_SECONDS, subject, read_sysctl, tried)
        self.talosimg("plan")
        self.talosimg("status")
        expect(subject, read_sysctl(), tried)
        expect_within(TRY_SECONDS + LAG_SECONDS, subject, read_sysctl, self.sysctl)
        self.talosimg("plan", "--check")

    def upgrade(self) -> None:
        boot_ids = [node.boot_id() for node in self.nodes]
        self.talos = self.options.upgrade_talos or self.talos
        self.schematic = self.options.upgrade_schematic
        self.write_project()
        self.talosimg("plan", "--check", exit_code=PENDING)
        self.talosimg("upgrade", *self.confirmed)
        for node, before in zip(self.nodes, boot_ids, strict=True):
            expect(f"{node.guest.name}: rollback armed", node.can_roll_back(), False)
            expect(f"{node.guest.name}: rebooted", node.boot_id() != before, True)
        # Build only after the upgrade, to test that `upgrade` posts the new schematic by itself.
        self.build()
        self.expect_cluster()

    def upgrade_kubernetes(self) -> None:
        boot_ids = [node.boot_id() for node in self.nodes]
        minor, _, patch = min(self.nodes[0].kubernetes_versions()).rpartition(".")
        # Only an earlier patch is sure to exist, and the first has a successor within weeks.
        other_patch = f"{minor}.{int(patch) - 1 if int(patch) else 1}"
        self.kubernetes = "v" + (self.options.upgrade_kubernetes or other_patch).lstrip("v")
        self.write_project()
        self.talosimg("plan", "--check", exit_code=PENDING)
        self.talosimg("upgrade", *self.confirmed)
        for node, before in zip(self.nodes, boot_ids, strict=True):
            name, read = node.guest.name, node.kubernetes_versions
            expect_within(LAG_SECONDS, f"{name}: Kubernetes", read, {self.kubernetes})
            expect(f"{name}: rebooted", node.boot_id() != before, False)
        proxy = self.kubectl("-nkube-system", "get", "ds/kube-proxy", "-ojsonpath={..image}")
        expect("kube-proxy", proxy.rsplit(":", 1)[-1], self.kubernetes)
        self.expect_cluster()

    def restore(self) -> None:
        self.kubectl("create", "secret", "generic", "kept", "--from-literal=word=kept")
        snapshot = self.talosimg("etcd", "snapshot").strip()
        self.kubectl("create", "secret", "generic", "lost")
        self.talosimg("etcd", "restore", snapshot, *self.confirmed, exit_code=REFUSED)
        control_planes = [node for node in self.nodes if node.guest.role == "controlplane"]
        boot_ids = [node.boot_id() for node in control_planes]
        wipe = ["--graceful=false", "--reboot", "--system-labels-to-wipe=EPHEMERAL", "--wait=false"]
        for node in control_planes:
            node.talosctl("reset", *wipe)
        for node, before in zip(control_planes, boot_ids, strict=True):
            has_rebooted = partial(lambda own, old: own.boot_id() != old, node, before)
            expect_within(
                self.options.timeout * 60, f"{node.guest.name}: wiped", has_rebooted, True
            )
        self.talosimg("etcd", "restore", snapshot, *self.confirmed)
        secrets = self.kubectl("get", "secrets", "-ojsonpath={..metadata.name} {..word}")
        expect("the Secrets and their data", secrets, "kept a2VwdA==")
        self.talosimg("etcd", "status")
        self.expect_cluster()

    def reset(self) -> None:
        self.talosimg("down", "--reset", *self.confirmed)
        # The ISO has the old schematic, so a node that reports the new one has booted from disk.
        self.expect_maintenance(0)

    def expect_maintenance(self, seconds: int) -> None:
        for guest in self.guests:
            node = NodeClient(self.network, guest, insecure=True)
            expect_within(seconds, f"{guest.name}: stage", node.stage, "maintenance")
            expect(f"{guest.name}: schematic", node.schematic(), self.image["schematic"])

    def expect_cluster(self) -> None:
        control_planes = [guest.name for guest in self.guests if guest.role == "controlplane"]
        for node in self.nodes:
            name = node.guest.name
            expect(f"{name}: stage", node.stage(), "running")
            expect(f"{name}: version", node.version(), self.image["talos"])
            expect(f"{name}: schematic", node.schematic(), self.image["schematic"])
            if name in control_planes:
                expect(f"{name}: etcd's membership", node.etcd_members(), control_planes)
            read_sysctl = partial(node.read, SYSCTL_FILE)
            expect_within(LAG_SECONDS, f"{name}: {SYSCTL}", read_sysctl, self.sysctl)
            expect_within(LAG_SECONDS, f"{name}: Ready and uncordoned", node.takes_pods, True)
        self.talosimg("plan", "--check")

    def build(self) -> None:
        [self.image] = json.loads(self.talosimg("build", "--json"))["artifacts"]

    def talosimg(self, *words: str, exit_code: int = 0) -> str:
        self.network.check_daemons()
        say(f"talosimg {' '.join(words)}")
        flags = [f"--factory-url={self.options.factory}", "--cache-dir=cache"]
        command = self.network.command(self.options.talosimg, *words, *flags)
        result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        print(result.stdout, end="", flush=True)
        if result.returncode != exit_code:
            raise Failure(f"`talosimg {words[0]}` exited with {result.returncode}, not {exit_code}")
        return result.stdout

    def kubectl(self, *words: str) -> str:
        command = self.network.command("kubectl", "--kubeconfig=.talosimg/kubeconfig", *words)
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise NoAnswer(f"`kubectl {' '.join(words)}`: {result.stderr.strip()}")
        return result.stdout

    def write_project(self) -> None:
        pools: dict[str, dict] = {}
        for guest in self.guests:
            empty = {"role": guest.role, "installDisk": INSTALL_DISK, "nodes": {}}
            nodes = pools.setdefault(guest.role, empty)["nodes"]
            nodes[guest.name] = {"address": guest.address, "mac": guest.mac}
        cluster = {
            "name": "live",
            "endpoint": {"vip": VIP},
            "network": {"nodes": SUBNET},
            "patches": [{"machine": {"sysctls": {SYSCTL: self.sysctl}}}, *self.options.patch],
            "pools": pools,
        }
        if self.kubernetes:
            cluster["kubernetes"] = self.kubernetes
        image = {"schematic": self.schematic, "kernelArgs": ["console=ttyS0"], "format": "iso"}
        project = {
            "version": 1,
            "talos": self.talos,
            "images": {"node": image},
            "targets": {"qemu": {"type": "existing", "platform": "metal"}},
            "cluster": cluster,
        }
        (self.network.folder / "talosimg.yaml").write_text(json.dumps(project, indent=2))
