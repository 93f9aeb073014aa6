"""Fails if an #include points up the layers, or if modules include each other: check_includes.py FILE...

A module is a source file together with its header.
"""

import graphlib
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

_BROKER = "supervisor transport admin models engine core scheduler executor backends cache resources config"
_SHARED = [f"shared/{name}/" for name in ("protocol", "gpu", "util", "abi")]

# In each stack, a folder may include itself and the folders after it.
STACKS = [
    ["broker/main", "broker/server", *(f"broker/{name}/" for name in _BROKER.split()), *_SHARED],
    ["client/python/", "client/infermux.h", *_SHARED],
    ["client/", *_SHARED],
    ["tools/", "client/infermux.h", *_SHARED],
]

# These have no folders for layers, so their modules must depend one way.
FLAT = ("client/", "tools/gateway/")

Includes = Mapping[str, list[str]]


def _layer(stack: list[str], path: str) -> int:
    return next((index for index, start in enumerate(stack) if path.startswith(start)), -1)


def upward_includes(includes: Includes) -> Iterator[str]:
    for path, headers in includes.items():
        stack = next((stack for stack in STACKS if _layer(stack, path) >= 0), None)
        if stack is None:
            if path.startswith(("broker/", "shared/")):
                yield f"{path}: its folder is in none of the layers that {Path(__file__).name} lists"
            continue
        for header in headers:
            if _layer(stack, header) < _layer(stack, path):
                yield f"{path}: it may not include {header}, which is not in a layer below it"


def cycles(includes: Includes) -> Iterator[str]:
    needs: dict[str, set[str]] = {}
    for path, headers in includes.items():
        if path.startswith(FLAT):
            module = path[:-2]
            needs.setdefault(module, set()).update({header[:-2] for header in headers} - {module})
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        yield "these modules include each other: " + " -> ".join(reversed(error.args[1]))


def main() -> None:
    pattern = re.compile(r'^#include "(.+/.+\.h)"', re.MULTILINE)
    includes = {path: pattern.findall(Path(path).read_text()) for path in sys.argv[1:]}
    if problems := [*upward_includes(includes), *cycles(includes)]:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
