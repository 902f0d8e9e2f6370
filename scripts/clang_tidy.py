#!/usr/bin/env python3
"""Runs clang-tidy over a unity build, so that LibTorch's headers are parsed once for each folder.

Usage: scripts/clang_tidy.py BUILD_FOLDER

The static analyzer, and some checks, look only at the main file. So each unity file's sources are
pasted into one, and the findings' places are then mapped back.
"""

import bisect
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INCLUDE = re.compile(r'^#include "(.*\.cpp)"', re.MULTILINE)
GCC_ONLY = re.compile(r" (--param=\S+|-fpeel-loops)")


class Unit:
    """One command of the build, and the sources that it compiles."""

    def __init__(self, entry: dict[str, str], folder: Path, number: int) -> None:
        file = Path(entry["file"])
        is_unity = file.suffix == ".cxx"
        self.sources = [Path(s) for s in INCLUDE.findall(file.read_text())] if is_unity else [file]
        self.file = folder / f"unit_{number}.cpp"
        self.entry = {
            **entry,
            "file": str(self.file),
            "command": GCC_ONLY.sub("", entry["command"]).replace(entry["file"], str(self.file)),
        }
        texts = [source.read_text() for source in self.sources]
        self.first_lines = [1]
        for text in texts:
            self.first_lines.append(self.first_lines[-1] + text.count("\n"))
        self.file.write_text("".join(texts))

    def place_of(self, found: re.Match[str]) -> str:
        index = bisect.bisect_right(self.first_lines, int(found[1])) - 1
        return f"{self.sources[index]}:{int(found[1]) - self.first_lines[index] + 1}"

    def passes(self) -> bool:
        flags = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}", "-p", str(self.file.parent)]
        done = subprocess.run(
            ["clang-tidy", *flags, "--extra-arg=-Wno-unknown-warning-option", self.file],
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            place = re.escape(str(self.file)) + r":(\d+)"
            print(re.sub(place, self.place_of, done.stdout + done.stderr), flush=True)
        return done.returncode == 0


def main(build: Path) -> int:
    folder = build.resolve() / "pasted"
    folder.mkdir(exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.cpp"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    unchecked = {ROOT / name for name in names}
    units: list[Unit] = []
    for entry in entries:
        if Path(entry["file"]).suffix == ".cxx" or Path(entry["file"]) in unchecked:
            unit = Unit(entry, folder, len(units))
            units += [unit] if unchecked & set(unit.sources) else []
            unchecked -= set(unit.sources)
    # What only another build compiles, such as one without CUDA, borrows the library's flags.
    like = next(unit for unit in units if ROOT / "runtime/train/trainer.cpp" in unit.sources).entry
    for source in sorted(unchecked):
        command = like["command"].replace(like["file"], str(source))
        units.append(Unit({**like, "file": str(source), "command": command}, folder, len(units)))
    (folder / "compile_commands.json").write_text(json.dumps([unit.entry for unit in units]))
    units.sort(key=lambda unit: -unit.first_lines[-1])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(Unit.passes, units))) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
