#!/usr/bin/env python3
"""Fails if a source file includes from a folder above its own. Takes a checkout, or finds its own."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

FLOORS = ("utils", "kernels", "parallel", "optimizer", "runtime", "braid", "tools", "tests")
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]*)')


def faults_in(file: Path, floor: str) -> Iterator[str]:
    allowed = FLOORS[: FLOORS.index(floor) + 1]
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if not (include := INCLUDE.match(line)):
            continue
        quote, name = include.groups()
        folder = name.partition("/")[0]
        if (quote == '"' or folder in FLOORS) and (folder not in allowed or ".." in name):
            yield f"{file}:{number}: {name} is not on a path from the root into {', '.join(allowed)}"


def main(root: Path) -> int:
    faults = [
        fault
        for floor in FLOORS
        for file in sorted((root / floor).rglob("*"))
        if file.suffix in (".h", ".cpp", ".cu", ".cuh")
        for fault in faults_in(file, floor)
    ]
    print(*faults, sep="\n", end="\n" if faults else "")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]))
