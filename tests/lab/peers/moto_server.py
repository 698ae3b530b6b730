"""Runs moto with signature checks on, for a user whose only rights are the policy in argv[1].

It prints the URL and that user's keys. After a line on stdin, it writes the snapshot that has
talosimg's tags to the file `read-back`, prints the names of the AMIs, and exits.
"""

import json
import logging
import os
import sys
import urllib.request

os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"

import boto3
from moto.server import ThreadedMotoServer

BLOCK_BYTES = 512 << 10

logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
server.start()
url = "http://{}:{}".format(*server.get_host_and_port())
session = boto3.Session("unchecked", "unchecked", region_name="eu-central-1")
iam, ec2, ebs = (session.client(name, endpoint_url=url) for name in ("iam", "ec2", "ebs"))


def allow_unsigned_calls(count):
    headers = {"Content-Type": "text/plain"}
    urllib.request.urlopen(urllib.request.Request(f"{url}/moto-api/reset-auth", count, headers))


iam.create_user(UserName="ci")
with open(sys.argv[1]) as policy:
    iam.put_user_policy(UserName="ci", PolicyName="publish", PolicyDocument=policy.read())
key = iam.create_access_key(UserName="ci")["AccessKey"]
allow_unsigned_calls(b"0")
print(url, key["AccessKeyId"], key["SecretAccessKey"], flush=True)

sys.stdin.readline()
allow_unsigned_calls(b"1000000")
ours = [{"Name": "tag-key", "Values": ["talosimg/run"]}]
with open("read-back", "wb") as disk:
    for snapshot in ec2.describe_snapshots(Filters=ours)["Snapshots"]:
        name = {"SnapshotId": snapshot["SnapshotId"]}
        for block in ebs.list_snapshot_blocks(**name)["Blocks"]:
            disk.seek(block["BlockIndex"] * BLOCK_BYTES)
            disk.write(ebs.get_snapshot_block(**name, **block)["BlockData"].read())
print(json.dumps([image["Name"] for image in ec2.describe_images(Owners=["self"])["Images"]]))
server.stop()
