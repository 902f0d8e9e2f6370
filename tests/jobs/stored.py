"""Reads a checkpoint as docs/checkpoints.md specifies it, with other people's libraries."""

import json

import numpy as np
import xxhash
from safetensors.numpy import load_file

DTYPES = {"F32": np.float32, "U8": np.uint8, "I64": np.int64, "BOOL": np.bool_}


def names_in(run):
    return sorted(path.name for path in (run / "checkpoints").iterdir())


def steps_in(run):
    return [int(name[5:]) for name in names_in(run) if len(name) == len("step-00000000")]


def folder_of(run, step):
    return run / "checkpoints" / f"step-{step:08}"


def read_tensors(folder):
    """Also checks every checksum, and that each element is stored exactly once."""
    manifest = json.loads((folder / "manifest.json").read_text())
    shards = {name: load_file(folder / name) for name in manifest["shards"]}
    tensors = {}
    for name, tensor in manifest["tensors"].items():
        whole = np.zeros(tensor["shape"], DTYPES[tensor["dtype"]])
        copies = np.zeros(tensor["shape"], int)
        for piece in tensor["slices"]:
            sides = [(a, a + size) for a, size in zip(piece["start"], piece["shape"], strict=True)]
            key = name + "[" + ",".join(f"{a}:{b}" for a, b in sides) + "]"
            values = shards[piece["shard"]].pop(key)
            assert xxhash.xxh3_64_hexdigest(values.tobytes()) == piece["checksum"], key
            box = tuple(slice(*side) for side in sides)
            whole[box] = values
            copies[box] += 1
        assert (copies == 1).all(), name
        tensors[name] = whole
    assert not any(shards.values()), "a shard has what the manifest does not list"
    return tensors


def assert_identical(one, other):
    ours, theirs = read_tensors(one), read_tensors(other)
    assert ours.keys() == theirs.keys()
    for name, values in ours.items():
        assert values.tobytes() == theirs[name].tobytes(), name


def assert_agree(actual, expected):
    """In the sense of docs/architecture.md, for two dictionaries of arrays."""
    assert actual.keys() == expected.keys()
    everything = np.sqrt(sum(np.square(values).sum() for values in expected.values()))
    for name, values in expected.items():
        bound = 1e-5 * max(np.linalg.norm(values), 1e-3 * everything)
        assert np.linalg.norm(actual[name] - values) <= bound, name


def assert_agree_when_rounded(actual, lone, exact):
    """Within three times the error that one process makes in the same precision."""
    assert actual.keys() == exact.keys()
    for name, values in exact.items():
        error, usual = (np.linalg.norm(one[name] - values) for one in (actual, lone))
        assert error <= 3 * usual, name


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
