#!/usr/bin/env python3
"""Checks the tables of src/model/pooling_config.c against the installed sentence-transformers."""

import inspect
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sentence_transformers import SentenceTransformer
from sentence_transformers.base.model import BaseModel
from sentence_transformers.base.modules import transformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer, pooling

ROOT = Path(__file__).resolve().parent.parent
C_STRING = r'"(?:[^"\\]|\\.)*"'


def read_array(source: str, name: str) -> str:
    """Returns the initializer of the C array `name`."""
    return source.split(f" {name}[] = {{", 1)[1].split("};", 1)[0]


def read_strings(source: str, name: str) -> list[str]:
    return [json.loads(literal) for literal in re.findall(C_STRING, read_array(source, name))]


def read_keys(source: str, table: str) -> list[str]:
    return re.findall(r'\{"(\w+)",', read_array(source, table))


def read_neutral_values(source: str, table: str) -> dict[str, Any]:
    entries = re.findall(rf'\{{"(\w+)",\s*\.neutral_json = ({C_STRING})', read_array(source, table))
    return {key: json.loads(json.loads(literal)) for key, literal in entries}


def get_defaults(module_class: type) -> dict[str, Any]:
    parameters = inspect.signature(module_class).parameters
    return {name: value.default for name, value in parameters.items() if name != "model_name_or_path"}


def find_in_source(pattern: str, *functions: Callable[..., object]) -> set[str]:
    return {match for function in functions for match in re.findall(pattern, inspect.getsource(function))}


def get_reference_keys() -> dict[str, set[str]]:
    """Returns the keys that the library reads, by table. The other tables reject every key that they omit."""
    model_keys = find_in_source(
        r'config(?:\.get\(|\[)"(\w+)"',
        BaseModel._parse_model_config,
        BaseModel._get_model_type,
        SentenceTransformer._parse_model_config,
    ) | find_in_source(r'model_config(?:\.get\(|\[)"(\w+)"', BaseModel._load_config_modules)
    legacy_transformer_keys = find_in_source(r'"(\w+_args)":', Transformer._load_init_kwargs) | {"cache_dir"}
    return {
        "MODEL_SETTINGS": model_keys,
        "TRANSFORMER_SETTINGS": set(get_defaults(Transformer)) | legacy_transformer_keys,
        "PROCESSING_SETTINGS": set(Transformer._VALID_PROCESSING_KWARGS_KEYS),
        "POOLING_SETTINGS": {
            *get_defaults(Pooling),
            *Pooling.config_key_renames,
            *pooling._LEGACY_POOLING_MODE_KWARGS,
        },
        "NORMALIZE_SETTINGS": set(get_defaults(Normalize)),
    }


def get_reference_neutral_values() -> dict[str, dict[str, Any]]:
    task = get_defaults(Transformer)["transformer_task"]
    modality_config, output_name = transformer.TRANSFORMER_TASK_DEFAULTS[task]
    return {
        "MODEL_SETTINGS": {"model_type": SentenceTransformer.model_type},
        "TRANSFORMER_SETTINGS": {
            "transformer_task": task,
            "modality_config": modality_config,
            "module_output_name": output_name,
        },
        "NORMALIZE_SETTINGS": Normalize().get_config_dict(),
    }


def check() -> list[str]:
    """Returns one message for each difference between the tables and sentence-transformers."""
    source = (ROOT / "src" / "model" / "pooling_config.c").read_text()
    problems: list[str] = []
    for table, expected_keys in get_reference_keys().items():
        keys = set(read_keys(source, table))
        problems += [f"{table}: {key} is not classified" for key in sorted(expected_keys - keys)]
        problems += [
            f"{table}: sentence-transformers does not read {key}" for key in sorted(keys - expected_keys)
        ]
    for table, expected_values in get_reference_neutral_values().items():
        if read_neutral_values(source, table) != expected_values:
            problems.append(f"{table}: the neutral values must be {expected_values}")
    modes = dict(
        zip(read_keys(source, "POOLING_SETTINGS"), read_strings(source, "POOLING_MODES"), strict=False)
    )
    if modes != pooling._LEGACY_POOLING_MODE_KWARGS or set(modes.values()) != set(Pooling.POOLING_MODES):
        problems.append(
            f"POOLING_MODES: expected {Pooling.POOLING_MODES}, in the order of their legacy flags"
        )
    expected_names = find_in_source(r'"sentence_([\w-]+)_config\.json"', Transformer.load_config)
    for path in ("src/model/pooling_config.c", "tools/hub/hub.c"):
        if set(read_strings((ROOT / path).read_text(), "config_names")) != expected_names:
            problems.append(f"{path}: config_names must be {sorted(expected_names)}")
    return problems


if __name__ == "__main__":
    sys.exit("\n".join(check()) or None)
