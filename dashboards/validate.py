"""Checks a dashboard against Grafana's schema, and against this project's conventions.

The Foundation SDK's models accept any value and drop unknown fields. So each decoded value is
compared with its model's annotation, and each field must survive being encoded again.
"""

import argparse
import enum
import json
import re
import sys
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

Json = dict[str, Any]

# What a query may use, and a sample value of each.
VARIABLES = {"$job": ".*", "$instance": ".*", "$__rate_interval": "1m", "$__range": "1h"}
VARIABLE = re.compile(r"\$\{?\w+\}?")
SELECTOR = re.compile(r"\b(?:bloomgate|process)_\w+(\{[^}]*\})?")


def fits(value: object, hint: Any) -> bool:
    """Whether the value has the annotated type. The fields of models are left to type_errors."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, argument) for argument in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, arguments[1]) for item in value.values())
    if issubclass(hint, enum.Enum):
        return any(value in (member, member.value) for member in hint)
    if hint in (int, float):
        return isinstance(value, (int, hint)) and not isinstance(value, bool)
    return isinstance(value, hint)


def type_errors(value: object, path: str) -> Iterator[str]:
    if isinstance(value, (list, dict)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from type_errors(item, f"{path}[{key}]")
    elif hasattr(value, "to_json"):
        for name, hint in typing.get_type_hints(type(value)).items():
            field = getattr(value, name)
            if not fits(field, hint):
                yield f"{path}.{name}: {field!r} is not a {hint}"
            yield from type_errors(field, f"{path}.{name}")


def lost_fields(given: object, kept: object, path: str) -> Iterator[str]:
    if isinstance(given, dict) and isinstance(kept, dict):
        for key, value in given.items():
            yield from lost_fields(value, kept.get(key), f"{path}.{key}")
    elif isinstance(given, list) and isinstance(kept, list) and len(given) == len(kept):
        for index, value in enumerate(given):
            yield from lost_fields(value, kept[index], f"{path}[{index}]")
    elif given != kept:
        yield f"{path}: not in the schema"


def schema_errors(dashboard: Json) -> Iterator[str]:
    register_default_plugins()
    model = Dashboard.from_json(dashboard)
    yield from type_errors(model, "dashboard")
    yield from lost_fields(dashboard, json.loads(JSONEncoder().encode(model)), "dashboard")


def panels(parent: Json) -> Iterator[Json]:
    for panel in parent.get("panels", []):
        yield from panels(panel) if panel["type"] == "row" else [panel]


def panel_errors(panel: Json) -> Iterator[str]:
    if not panel.get("description"):
        yield "no description"
    if not panel.get("fieldConfig", {}).get("defaults", {}).get("unit"):
        yield "no unit"
    if not panel.get("targets"):
        yield "no query"
    if panel.get("datasource", {}).get("uid") != "${datasource}":
        yield "does not use ${datasource}"
    for target in panel.get("targets", []):
        query = target["expr"]
        for name in set(VARIABLE.findall(query)) - VARIABLES.keys():
            yield f"unknown variable {name}"
        if re.search(r"\[\d", query):
            yield "a fixed window; use $__rate_interval or $__range"
        if "bloomgate:" in query:
            yield "needs a recording rule"
        if any('job=~"$job", instance=~"$instance"' not in s for s in SELECTOR.findall(query)):
            yield "a metric is not limited to $job and $instance"


def convention_errors(dashboard: Json) -> Iterator[str]:
    names = [variable["name"] for variable in dashboard["templating"]["list"]]
    if names != ["datasource", "job", "instance"]:
        yield f"the variables must be datasource, job and instance, not {names}"
    for panel in panels(dashboard):
        yield from (f"{panel.get('title')}: {error}" for error in panel_errors(panel))


def as_rules(dashboard: Json) -> Json:
    """The queries as a rule file, so that promtool can parse them."""
    queries = (target["expr"] for panel in panels(dashboard) for target in panel["targets"])
    rules = [
        {"record": f"query_{index}", "expr": VARIABLE.sub(lambda name: VARIABLES[name[0]], query)}
        for index, query in enumerate(queries)
    ]
    return {"groups": [{"name": "dashboard", "rules": rules}]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).with_name("bloomgate.json")
    parser.add_argument("dashboard", nargs="?", type=Path, default=default)
    parser.add_argument("--rules", type=Path, help="write the queries here, for promtool")
    arguments = parser.parse_args()
    dashboard = json.loads(arguments.dashboard.read_text(encoding="utf-8"))
    if errors := [*schema_errors(dashboard), *convention_errors(dashboard)]:
        print(*errors, sep="\n", file=sys.stderr)
        return 1
    if arguments.rules:
        arguments.rules.write_text(json.dumps(as_rules(dashboard)), encoding="utf-8")
    print(f"{arguments.dashboard.name}: {len(list(panels(dashboard)))} panels are valid")
    return 0


if __name__ == "__main__":
    sys.exit(main())
