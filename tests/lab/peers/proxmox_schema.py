"""Check recorded exchanges against Proxmox's API schema, which is not standard JSON Schema.

usage: proxmox_schema.py SCHEMA.json.gz EXCHANGES.json
"""

import gzip
import json
import re
import sys
from pathlib import Path
from urllib.parse import parse_qsl

KINDS = {"string": str, "array": list, "object": dict, "null": type(None)}


def find(paths, path):
    """Return the matching path template that has the fewest variables, and their values."""
    for template in sorted(paths, key=lambda template: template.count("{")):
        pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template.replace("-", "."))
        if found := re.fullmatch(pattern.replace("<volume>[^/]", "<volume>."), path):
            return template, found.groupdict()
    raise AssertionError(f"no such path: {path}")


def check_parameter(name, value, rule):
    if rule.get("enum"):
        assert value in rule["enum"], (name, value)
    if rule.get("type") == "integer":
        assert rule.get("minimum", 0) <= int(value) <= rule.get("maximum", 1 << 63), (name, value)
    if rule.get("type") == "boolean":
        assert value in "01", (name, value)
    assert len(value) <= rule.get("maxLength", 1 << 20), name
    if isinstance(rule.get("format"), dict):
        for key, _, inner in (part.partition("=") for part in value.split(",")):
            if inner:
                check_parameter(f"{name}.{key}", inner, rule["format"][key])


def check_reply(value, rule):
    if value is None and rule.get("optional"):
        return
    if rule.get("type") in ("integer", "boolean", "number"):
        float(value)
    elif "type" in rule:
        assert isinstance(value, KINDS[rule["type"]]), (value, rule["type"])
    if rule.get("enum"):
        assert value in rule["enum"], value
    for item in value if "items" in rule else []:
        check_reply(item, rule["items"])
    for name, inner in rule.get("properties", {}).items():
        if name in value or not inner.get("optional"):
            check_reply(value[name], inner)


def check(paths, exchange):
    template, given = find(paths, exchange["path"].removeprefix("/api2/json"))
    method = paths[template][exchange["method"]]
    given |= dict(exchange["query"])
    if (exchange["type"] or "").startswith("multipart/"):
        given |= dict(re.findall(r'; name="([\w-]+)"\r\n\r\n(.*)\r', exchange["body"]))
        given["filename"] = re.search(r'filename="(.*)"', exchange["body"])[1]
    else:
        given |= dict(parse_qsl(exchange["body"]))
    rules = method["parameters"].get("properties", {})
    assert {name for name, rule in rules.items() if not rule.get("optional")} <= set(given)
    for name, value in given.items():
        check_parameter(name, value, rules.get(name) or rules[re.sub(r"\d+$", "[n]", name)])
    if exchange["status"] == 200:
        check_reply(json.loads(exchange["reply"])["data"], method["returns"])
    return f"{exchange['method']} {template}"


paths = json.load(gzip.open(sys.argv[1]))["paths"]
exchanges = json.loads(Path(sys.argv[2]).read_text())
print(*sorted({check(paths, exchange) for exchange in exchanges}), sep="\n")
