"""Print a cluster as Hetzner's official client sees it.

usage: hetzner_cluster.py     with HCLOUD_ENDPOINT and HCLOUD_TOKEN set
"""

import os

from hcloud import Client

client = Client(token=os.environ["HCLOUD_TOKEN"], api_endpoint=os.environ["HCLOUD_ENDPOINT"])
for server in sorted(client.servers.get_all(), key=lambda server: server.name):
    place = f"{server.server_type.name} in {server.location.name} at {server.private_net[0].ip}"
    print(server.name, server.status, place, len(server.public_net.firewalls), "firewall")
    print(" ", server.labels)
for network in client.networks.get_all():
    print("network", network.name, network.ip_range, [net.ip_range for net in network.subnets])
for firewall in client.firewalls.get_all():
    print("firewall", firewall.name, [(rule.port, rule.source_ips) for rule in firewall.rules])
for group in client.placement_groups.get_all():
    print("group", group.name, group.type, len(group.servers))
for balancer in client.load_balancers.get_all():
    [service], [target] = balancer.services, balancer.targets
    print("balancer", balancer.name, service.listen_port, target.label_selector.selector)
    print(" ", balancer.labels)
