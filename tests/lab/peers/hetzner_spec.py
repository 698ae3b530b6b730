"""Check recorded exchanges against Hetzner's OpenAPI description.

usage: hetzner_spec.py SPEC.json.gz EXCHANGES.json
"""

import gzip
import json
import re
import sys
from pathlib import Path

import jsonschema


def bring_up_to_date(node):
    """Make the field `deprecated` optional. The API dropped it after the description was saved."""
    if isinstance(node, dict):
        if isinstance(node.get("required"), list) and "deprecated" in node["required"]:
            node["required"].remove("deprecated")
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            bring_up_to_date(child)


def body_schema(part):
    return part["content"]["application/json"]["schema"]


def validate(instance, schema):
    error = jsonschema.exceptions.best_match(
        jsonschema.Draft202012Validator(schema).iter_errors(instance)
    )
    assert error is None, f"{error.json_path}: {error.message}"


def check(spec, exchange):
    path = re.sub(r"/\d+", "/{id}", exchange["path"].removeprefix("/v1"))
    operation = spec["paths"][path][exchange["method"].lower()]
    assert not operation.get("deprecated"), path
    known = {parameter["name"] for parameter in operation.get("parameters", [])}
    assert {name for name, _ in exchange["query"]} <= known, exchange
    body = json.loads(exchange["body"] or "{}")
    if "requestBody" in operation:
        schema = body_schema(operation["requestBody"])
        validate(body, {**schema, "unevaluatedProperties": False})
    else:
        assert not body, exchange
    status, responses = str(exchange["status"]), operation["responses"]
    response = responses.get(status) or responses[f"{status[0]}xx"]
    if "content" in response:
        validate(json.loads(exchange["reply"]), body_schema(response))
    else:
        assert not exchange["reply"], exchange
    return f"{exchange['method']} {path}"


spec = json.load(gzip.open(sys.argv[1]))
bring_up_to_date(spec)
exchanges = json.loads(Path(sys.argv[2]).read_text())
print(*sorted({check(spec, exchange) for exchange in exchanges}), sep="\n")
