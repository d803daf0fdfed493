"""Checks includes against the dependency table of docs/architecture.md, and object files for cycles.

Usage, from the project's root: check_dependencies.py [OBJECT_FILE...]
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

BACKEND = ["src/backend/backend.h", "src/kernels/packed_matrix.h", "src/kernels/types.h"]

# What each directory may include, besides its own files and prenorm.h. The first matching prefix applies.
ALLOWED_INCLUDES = {
    "src/base/": [],
    "src/kernels/": ["src/base/"],
    "src/formats/": ["src/base/"],
    "src/tokenizer/": ["src/base/"],
    "src/backend/backend.h": BACKEND,
    "src/backend/cpu/": [*BACKEND, "src/kernels/", "src/base/"],
    "src/backend/cuda/": BACKEND,
    "src/model/": [*BACKEND, "src/formats/", "src/kernels/", "src/base/"],
    "src/runtime/": [*BACKEND, "src/model/", "src/base/"],
    "src/generation/": [
        *BACKEND,
        "src/runtime/",
        "src/model/",
        "src/tokenizer/",
        "src/kernels/",
        "src/base/",
    ],
    "src/analysis/": [*BACKEND, "src/runtime/", "src/model/", "src/kernels/", "src/base/"],
    "src/api/": ["src/"],
    "tools/": ["src/base/", "src/formats/", "src/kernels/"],
}
SOURCE_SUFFIXES = {".c", ".h", ".cu", ".cuh"}


def find_includes(source: Path) -> Iterator[str]:
    """Yields the files under src/ and tools/ that `source` includes."""
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', source.read_text(), re.MULTILINE):
        for directory in (source.parent, Path("src"), Path("tools")):
            if (directory / name).is_file():
                yield os.path.normpath(directory / name)
                break


def check_includes() -> Iterator[str]:
    for source in sorted([*Path("src").rglob("*"), *Path("tools").rglob("*")]):
        if source.suffix not in SOURCE_SUFFIXES:
            continue
        layer = next((prefix for prefix in ALLOWED_INCLUDES if str(source).startswith(prefix)), None)
        if layer is None:
            yield f"{source}: its directory is not in the dependency table"
            continue
        for header in find_includes(source):
            if not header.startswith((layer, "include/", *ALLOWED_INCLUDES[layer])):
                yield f"{source}: {layer} may not include {header}"


def list_symbols(object_file: str, option: str) -> set[str]:
    command = ["nm", "--extern-only", "--format=just-symbols", option, object_file]
    return set(subprocess.check_output(command, text=True).split())


def check_cycles(object_files: list[str]) -> Iterator[str]:
    definitions = {symbol: file for file in object_files for symbol in list_symbols(file, "--defined-only")}
    # For each object file: the files that it depends on, each with one symbol that shows why.
    graph = {
        file: {
            definitions[name]: name
            for name in sorted(list_symbols(file, "--undefined-only") & definitions.keys())
        }
        for file in object_files
    }
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            cycle = error.args[1][::-1]
            edges = [f"{user} uses {graph[user][used]}" for user, used in zip(cycle, cycle[1:], strict=False)]
            yield "cycle between object files: " + ", ".join(edges)
            del graph[cycle[0]][cycle[1]]


if __name__ == "__main__":
    sys.exit("\n".join([*check_includes(), *check_cycles(sys.argv[1:])]) or None)
