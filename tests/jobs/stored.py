"""Reads a checkpoint as docs/checkpoints.md specifies it, with other people's libraries."""

import json
import math

import numpy as np
import xxhash
from safetensors import deserialize, safe_open

DTYPES = {"F32": np.float32, "BF16": np.float32, "U8": np.uint8, "I64": np.int64, "BOOL": np.bool_}
DTYPES["F64"] = np.float64


def names_in(run):
    return sorted(path.name for path in (run / "checkpoints").iterdir())


def steps_in(run):
    return [int(name[5:]) for name in names_in(run) if len(name) == len("step-00000000")]


def folder_of(run, step):
    return run / "checkpoints" / f"step-{step:08}"


def values_of(entry):
    """NumPy has no bfloat16, which is the upper half of a float."""
    if entry["dtype"] == "BF16":
        return (np.frombuffer(entry["data"], np.uint16).astype(np.uint32) << 16).view(np.float32)
    return np.frombuffer(entry["data"], DTYPES[entry["dtype"]])


def slices_in(path, older_checksums):
    """Each slice of a shard: its tensor, its box and its values. It checks their checksums."""
    with safe_open(path, "numpy") as shard:
        checksums = older_checksums or shard.metadata()
    for key, entry in deserialize(path.read_bytes()):
        name, _, sides = key[:-1].rpartition("[")
        box = tuple(slice(*map(int, side.split(":"))) for side in sides.split(",") if side)
        assert xxhash.xxh3_64_hexdigest(entry["data"]) == checksums[key], key
        yield name, box, values_of(entry).reshape(entry["shape"])


def number_of(file):
    return int(file.removeprefix("shard-").removesuffix(".safetensors"))


def box_of(piece):
    return tuple(slice(a, a + size) for a, size in zip(piece["start"], piece["shape"], strict=True))


def owners_of(manifest, tensor):
    """The shard that has each element, as the manifest's layout says."""
    numbers = np.arange(math.prod(tensor["shape"])).reshape(tensor["shape"])
    owners = np.full(numbers.size, -1)
    if manifest["version"] == 1:
        for piece in tensor["slices"]:
            owners[numbers[box_of(piece)]] = number_of(piece["shard"])
        return owners.reshape(tensor["shape"])
    local_tensors = {}
    for local, shard, shard_step, start, step, length, count in manifest["layouts"][
        tensor["layout"]
    ]:
        if local not in local_tensors:
            dimension, *bounds = manifest["local_tensors"][local]
            rows = [np.arange(*side) for side in zip(bounds[::2], bounds[1::2], strict=True)]
            held = numbers.take(np.concatenate(rows), dimension) if rows else numbers
            local_tensors[local] = held.ravel()
        for i in range(count):
            owners[local_tensors[local][start + i * step :][:length]] = shard + i * shard_step
    return owners.reshape(tensor["shape"])


def read_tensors(folder):
    """Also checks that each element is stored exactly once, in the shard that the manifest names."""
    manifest = json.loads((folder / "manifest.json").read_text())
    listed = manifest["tensors"]
    tensors = {name: np.zeros(one["shape"], DTYPES[one["dtype"]]) for name, one in listed.items()}
    unread = {name: owners_of(manifest, one) for name, one in listed.items()}
    assert all((owners >= 0).all() for owners in unread.values())
    version_one_checksums = {
        f"{name}[{','.join(f'{side.start}:{side.stop}' for side in box_of(piece))}]": piece[
            "checksum"
        ]
        for name, one in listed.items()
        for piece in one.get("slices", [])
    }
    for file in manifest["shards"]:
        for name, box, values in slices_in(folder / file, version_one_checksums):
            assert (unread[name][box] == number_of(file)).all(), name
            tensors[name][box] = values
            unread[name][box] = -1
    assert all((owners == -1).all() for owners in unread.values())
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
