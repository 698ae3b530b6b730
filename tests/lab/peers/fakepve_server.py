"""Run fakepve on loopback, with one file to import, until standard input closes.

usage: fakepve_server.py FILE_NAME     prints the URL, and writes fakepve.crt
"""

import asyncio
import sys

from fakepve import FakePve
from fakepve.certs import make_cert


async def serve(name):
    pve = FakePve(host="127.0.0.1", port=0)
    pve.apitokens["root@pam!lab"] = "secret"
    local = pve.storages["local"]
    local["content"] += ",import"
    size = int(name.removesuffix(".qcow2").rsplit("-", 1)[1])
    local["volumes"] = {f"import/{name}": {"content": "import", "format": "qcow2", "size": size}}
    certificate, key, _ = make_cert(".", hosts=["127.0.0.1"])
    await pve.start(certificate, key)
    print(pve.url, flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await pve.stop()


asyncio.run(serve(sys.argv[1]))
