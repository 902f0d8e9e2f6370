"""Finds the input files, each of them once."""

import glob
import json
from collections.abc import Iterable
from pathlib import Path

from .errors import BadInput


def find_files(names: Iterable[str]) -> list[Path]:
    files = []
    for name in names:
        matches = [name] if Path(name).exists() else sorted(glob.glob(name, recursive=True))
        if not matches:
            raise BadInput(f"there is no file '{name}' (paths are relative to {Path.cwd()})")
        for path in map(Path, matches):
            files += saved_dataset(path) if path.is_dir() else [path]
    return files


def saved_dataset(folder: Path) -> list[Path]:
    """The Arrow files of a folder from `save_to_disk`."""
    if (folder / "dataset_dict.json").exists():
        raise BadInput(f"'{folder}' has several splits. Name one, as in '{folder / 'train'}'")
    try:
        listed = json.loads((folder / "state.json").read_bytes())["_data_files"]
        return [folder / entry["filename"] for entry in listed]
    except (OSError, ValueError, KeyError, TypeError):
        example = folder / "*.jsonl"
        raise BadInput(f"'{folder}' is a folder. Name its files, as in '{example}'") from None


def distinct_files(files: Iterable[Path]) -> tuple[dict[Path, int], list[Path]]:
    """The sizes of the files in their order, and the names that repeat one, also through links."""
    sizes, seen, repeats = {}, set(), []
    for path in files:
        try:
            status = path.stat()
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}") from None
        if (identity := (status.st_dev, status.st_ino)) in seen:
            repeats.append(path)
        else:
            seen.add(identity)
            sizes[path] = status.st_size
    return sizes, repeats
