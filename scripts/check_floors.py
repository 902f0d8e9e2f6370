#!/usr/bin/env python3
"""Fails if includes could form a cycle of folders, or if a component takes the whole Config.

Usage: scripts/check_floors.py [CHECKOUT]
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath

# Lowest first. A folder includes only from itself and from earlier rows; a subfolder is a folder
# of its own. docs/architecture.md draws this.
FLOORS = """
utils
kernels/cpu
kernels/fused
kernels
kernels/tuning
kernels/attention kernels/deltanet kernels/gemm
kernels/mla
parallel/comm
parallel
parallel/averaging parallel/context parallel/data parallel/tensor
parallel/pipeline
parallel/expert
optimizer runtime/model/families runtime/model/losses
runtime runtime/model
runtime/config
runtime/data runtime/plan/cost
runtime/checkpoint runtime/plan runtime/rpc
runtime/bootstrap
runtime/http runtime/hugging_face runtime/snapshot
runtime/health runtime/sources
runtime/inference runtime/monitor
runtime/islands runtime/job runtime/launcher runtime/serve
runtime/bench runtime/train runtime/verify
braid tools
"""
FLOOR_OF = {name: floor for floor, row in enumerate(FLOORS.splitlines()) for name in row.split()}
TOP_FOLDERS = sorted({name.partition("/")[0] for name in FLOOR_OF} | {"tests"})

# These read, plan or set up a job. Any other folder takes only its own sections.
TAKES_WHOLE_CONFIG = re.compile(r"braid|tools|runtime/(bench|config|job|plan|sources|train|verify)")
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]*)')


def fault_in(line: str, folder: str) -> str | None:
    if include := INCLUDE.match(line):
        quote, name = include.groups()
        target = str(PurePath(name).parent)
        if target == folder or (quote == "<" and name.partition("/")[0] not in TOP_FOLDERS):
            return None
        if FLOOR_OF.get(target, sys.maxsize) >= FLOOR_OF[folder]:
            return f"{name} is not a path from the root into a folder below {folder}"
    code = re.sub(r'"[^"]*"|//.*', "", line)
    if re.search(r"(?<!::)\bConfig\b", code) and not TAKES_WHOLE_CONFIG.fullmatch(folder):
        return f"{folder} should take its own section of the config, and not the whole Config"
    return None


def faults_in(file: Path, folder: str) -> Iterator[str]:
    if folder not in FLOOR_OF:
        yield f"{file}:1: {folder} has no row in the FLOORS of {Path(__file__).name}"
        return
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if fault := fault_in(line, folder):
            yield f"{file}:{number}: {fault}"


def main(root: Path) -> int:
    faults = [
        fault
        for top in TOP_FOLDERS
        for file in sorted((root / top).rglob("*"))
        if top != "tests" and file.suffix in (".h", ".cpp", ".cu", ".cuh")
        for fault in faults_in(file, str(file.parent.relative_to(root)))
    ]
    print(*faults, sep="\n", end="\n" if faults else "")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]))
