"""Print what Hetzner's official client sees: the snapshots that a label selects, and the catalogue.

usage: hetzner_client.py SELECTOR     with HCLOUD_ENDPOINT and HCLOUD_TOKEN set
"""

import os
import sys

from hcloud import Client

client = Client(token=os.environ["HCLOUD_TOKEN"], api_endpoint=os.environ["HCLOUD_ENDPOINT"])
for image in client.images.get_all(type=["snapshot"], label_selector=sys.argv[1]):
    print(image.id, image.architecture, image.status, image.description)
print(len(client.server_types.get_all()), "types")
print(*(f"{server.name} runs {server.image.id}" for server in client.servers.get_all()))
