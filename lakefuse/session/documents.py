"""JSON and YAML files as flat keys and values, such as `train.loss` and `layers[0].size`."""

import json
import math
import os
import re
from collections.abc import Iterator
from typing import Any

import yaml

from lakefuse.errors import InvalidValue

MAX_BYTES = 4 << 20
MAX_VALUES = 200_000
MAX_NESTING = 500
_PLAIN_KEY = re.compile(r'[^.\[\]"]+')
_TEXT = re.compile(r"yes|no|on|off|[-+]?0[0-9_]+|.*:.*", re.IGNORECASE)
"""YAML 1.1 reads `NO` as false, `012` as 10 and `1:30` as 90."""


class _Loader(yaml.SafeLoader):
    """Dates and `_TEXT` stay the text that they were, and `1e-3` is a number, as in YAML 1.2."""


def _scalar(loader: _Loader, node: Any) -> object:
    text = loader.construct_scalar(node)
    return text if _TEXT.fullmatch(text) else yaml.SafeLoader.yaml_constructors[node.tag](loader, node)


for _kind in ("bool", "int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _scalar)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$"), list("-+0123456789")
)


def is_document(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in (".json", ".yaml", ".yml")


def flat_values(name: str, text: str) -> dict[str, Any]:
    """In the file's order. A file that is one bare value has the key "."."""
    try:
        if name.lower().endswith(".json"):
            document = json.loads(text)
        else:
            documents = list(yaml.load_all(text, _Loader))
            document = documents[0] if len(documents) == 1 else documents
        found = {}
        # A YAML alias can make a short file stand for billions of values.
        for number, (key, value) in enumerate(_leaves("", document)):
            if number == MAX_VALUES:
                raise ValueError(f"it has more than {MAX_VALUES:,} values")
            found[key or "."] = value
    except RecursionError:
        raise InvalidValue(f"cannot read {name}: it is nested too deeply") from None
    except (ValueError, yaml.YAMLError) as error:
        raise InvalidValue(f"cannot read {name}: {' '.join(str(error).split())}") from None
    return {} if document in ({}, []) else found


def _leaves(key: str, value: object, depth: int = 0) -> Iterator[tuple[str, object]]:
    if depth > MAX_NESTING:
        raise RecursionError
    if isinstance(value, dict) and value:
        for name, inner in value.items():
            text = name if isinstance(name, str) else json.dumps(name, default=str)
            text = text if _PLAIN_KEY.fullmatch(text) else json.dumps(text, ensure_ascii=False)
            yield from _leaves(f"{key}.{text}" if key else text, inner, depth + 1)
    elif isinstance(value, list | tuple) and value:
        for index, inner in enumerate(value):
            yield from _leaves(f"{key}[{index}]", inner, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        yield key, json.dumps(value)  # JSON has no such number, so it is given as text.
    elif isinstance(value, set):
        yield key, sorted(map(str, value))
    else:
        yield key, repr(value) if isinstance(value, bytes) else value
