"""Raw data and bare ids in a config: the cache, its locks, and what is refused."""

import gzip
import json
import os
import re
import shutil
import signal
import sys
import time

import pytest
from conftest import braid, braidrun

prepared = pytest.importorskip("prepared")
tuning = pytest.importorskip("tuning")
np = pytest.importorskip("numpy")
pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

TEXTS = [{"text": line} for line in prepared.TEXT.splitlines() if line]
NO_PYTHON = {"BRAID_PYTHON": "/nowhere/python"}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tuning.save_base(tmp_path_factory.mktemp("base"))


@pytest.fixture
def train(start, base):
    def start_on(data, settings=None, ranks=1, **how):
        usual = {"model.pretrained": str(base), "train.steps": 3, "data.split": "100,0"}
        given = json.loads(json.dumps(usual | {"data.train": data} | (settings or {}), default=str))
        return start(ranks, given, **how)

    return start_on


def losses(job):
    return [step["loss"] for step in job.finish().events("step")]


def entries(tmp_path):
    return sorted(
        path for path in (tmp_path / "cache").glob("*-*") if (path / "entry.json").exists()
    )


def python_that(tmp_path, commands):
    """Runs these first, with the helper's socket as its output."""
    wrapper = tmp_path / "python"
    wrapper.write_text(
        f'#!/bin/sh\necho $$ >>{tmp_path}/helpers\n{commands}\nexec {sys.executable} "$@"\n'
    )
    wrapper.chmod(0o755)
    return {"BRAID_PYTHON": str(wrapper)}


def helpers(tmp_path):
    started = tmp_path / "helpers"
    return [int(pid) for pid in started.read_text().split()] if started.exists() else []


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_blend_of_raw_files_trains_as_their_pairs_do(train, tmp_path, base):
    (tmp_path / "a.txt").write_text(prepared.TEXT)
    (tmp_path / "b.JSONL.gz").write_bytes(
        gzip.compress(prepared.write_records(tmp_path / "b", TEXTS[::2]).read_bytes())
    )
    for part in (0, 1):
        table = pa.table({"body": [record["text"] for record in TEXTS[part::3]]})
        parquet.write_table(table, tmp_path / f"c{part}.parquet")
    names = {"a.txt": {}, "b.JSONL.gz": {}, "c?.parquet": {"text_field": "body"}}
    raw, pairs = [], []
    for weight, (name, more) in enumerate(names.items(), 1):
        flags = [f"--text-field={field}" for field in more.values()]
        prefix = tmp_path / f"pair{weight}"
        prepared.prepare(tmp_path / name, "--tokenizer", base, "--output", prefix, *flags)
        raw.append({"path": tmp_path / name, "weight": weight} | more)
        pairs.append({"path": prefix, "weight": weight})
    by_raw = train(raw, {"data.validation": tmp_path / "a.txt"})
    by_pairs = train(pairs, {"data.validation": tmp_path / "pair1"}, environment=NO_PYTHON)
    assert losses(by_raw) == losses(by_pairs)
    assert by_raw.events("eval")[-1]["loss"] == by_pairs.events("eval")[-1]["loss"]
    assert by_raw.output().count("] 100% of") == len(entries(tmp_path)) == 3
    assert json.loads((by_raw.folder / "config.json").read_text())["data"]["train"][2] == {
        "path": str(tmp_path / "c?.parquet"),
        "weight": 3,
        "text_field": "body",
    }


def test_a_saved_dataset_is_its_shards_and_a_file_in_two_entries_is_noticed(train, tmp_path):
    (tmp_path / "saved").mkdir()
    table = pa.Table.from_pylist(TEXTS)
    shards = {"data-0.arrow": table[:30], "data-1.arrow": table[30:], "cache-9.arrow": table[:9]}
    for name, rows in shards.items():
        with pa.ipc.new_stream(tmp_path / "saved" / name, rows.schema) as file:
            file.write_table(rows)
    listed = [{"filename": name} for name in shards if name.startswith("data")]
    (tmp_path / "saved/state.json").write_text(json.dumps({"_data_files": listed}))
    job = train(tmp_path / "saved", {"data.validation": tmp_path / "saved/data-1.arrow"})
    assert losses(job) == losses(train(prepared.write_records(tmp_path / "all.jsonl", TEXTS)))
    assert "data-1.arrow' repeats data from data.train" in job.output()


def test_the_cache_goes_by_content_tokenizer_and_template(train, tmp_path, base):
    chats = prepared.write_records(tmp_path / "chats.jsonl", 9 * tuning.CHATS)
    template = tmp_path / "template.jinja"
    template.write_text(prepared.TURNS)
    settings = {"data.chat_template": template, "data.sequence_length": 64}
    first = train(chats, settings)
    expected = losses(first)
    moved = shutil.copy(chats, tmp_path / "moved.jsonl")
    warm = train(moved, settings | {"data.sequence_length": 64}, environment=NO_PYTHON)
    assert losses(warm) == expected
    assert "It is high." in first.output() and "It is high." in warm.output()

    (entries(tmp_path)[0] / "tokens.tokenizer/chat_template.jinja").unlink()  # as a purge would
    assert losses(train(chats, settings)) == expected
    assert len(entries(tmp_path)) == 1

    template.write_text(prepared.TURNS.replace("<turn>", "<call>"))
    assert losses(train(chats, settings)) != expected
    prepared.save_tokenizer(tmp_path / "other", prepared.TEXT.upper())
    train(chats, settings | {"model.tokenizer": tmp_path / "other"}).finish()
    assert len(entries(tmp_path)) == 3


def test_an_edit_that_keeps_size_and_time_is_seen_and_stops_a_resume(train, tmp_path):
    text = tmp_path / "a.txt"
    text.write_text(prepared.TEXT)
    times = text.stat()
    time.sleep(3)  # only a file that has settled is known by its stamp
    train(text, name="run").finish()
    assert sum(path.is_symlink() for path in (tmp_path / "cache/by-stamp").iterdir()) == 1
    text.write_text(prepared.TEXT.replace("e", "x", 1))
    os.utime(text, ns=(times.st_atime_ns, times.st_mtime_ns))
    refused = train(text, {"train.steps": 5}, name="run").finish(2)
    assert f"'{text}' is not the same" in refused.output()


def test_many_ranks_and_jobs_wait_for_one_slow_helper(train, tmp_path):
    beats = """for i in 1 2 3 4 5 6 7 8; do echo '{"done": 1, "total": 9}'; sleep 0.5; done"""
    slow = python_that(tmp_path, beats)
    (tmp_path / "a.txt").write_text(prepared.TEXT)
    settings = {"health.timeout_s": 3}
    jobs = [train(tmp_path / "a.txt", settings, 2, environment=slow) for _ in range(2)]
    assert losses(jobs[0]) == losses(jobs[1])
    assert len(helpers(tmp_path)) == 1
    assert "[##..................] 11% of 9 B" in jobs[0].output() + jobs[1].output()


def test_a_helper_that_hangs_is_named_by_its_rank(train, tmp_path):
    (tmp_path / "a.txt").write_text(prepared.TEXT)
    stuck = python_that(tmp_path, "read request; read nothing")
    job = train(tmp_path / "a.txt", {"health.timeout_s": 2}, 2, environment=stuck).finish(1)
    assert re.search(
        r"rank (\d) \(pid .*\) is stuck preparing '.*a.txt'. Merely waiting: rank (?!\1)",
        job.output(),
    )


@pytest.mark.parametrize(("how", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 75)])
def test_a_job_that_is_ended_while_it_prepares_leaves_no_entry(train, tmp_path, how, status):
    text = tmp_path / "a.txt"
    text.write_text(prepared.TEXT * (10_000_000 // len(prepared.TEXT)))
    job = train(text, ranks=[], environment=python_that(tmp_path, ""))
    job.wait_for(lambda: any(file.stat().st_size for file in tmp_path.glob("cache/**/*.bin")))
    job.process.send_signal(how)
    job.finish(status)
    deadline = time.monotonic() + 30
    while job.processes() or is_running(helpers(tmp_path)[0]):
        assert time.monotonic() < deadline
    assert entries(tmp_path) == []
    if how == signal.SIGKILL:
        train(text, ranks=braidrun(2)).finish()
        assert (len(entries(tmp_path)), list(tmp_path.glob("cache/*.unfinished"))) == (1, [])


def test_what_is_missing_or_wrong_gets_one_message(train, tmp_path):
    bad = tmp_path / "a.jsonl"
    bad.write_text("".join(json.dumps(text) + "\n" for text in TEXTS) + '{"text": 3}\n')
    bare_python = python_that(tmp_path, 'set -- -S -E "$@"')
    for environment, words in [
        (NO_PYTHON, "needs Python, and '/nowhere/python' cannot be run"),
        (bare_python, "-m pip install -r"),
        ({}, f"line {len(TEXTS) + 1}"),
    ]:
        job = train(bad, ranks=2, environment=environment).finish(2)
        assert job.output().count(words) == 1 and "Traceback" not in job.output()
        assert not job.folder.exists()
    assert "data.skip_bad_records" in job.output()
    train(bad, {"data.skip_bad_records": True}).finish()
    (tmp_path / "file").touch()
    assert "Set data.cache" in train(bad, {"data.cache": tmp_path / "file"}).finish(2).output()


def test_conversations_that_fit_no_sample_are_left_out_and_counted(train, tmp_path):
    long = prepared.chat("?", prepared.TEXT[:900])
    some = prepared.write_records(tmp_path / "some.jsonl", [long, *tuning.CHATS, long, long])
    none = prepared.write_records(tmp_path / "none.jsonl", tuning.CHATS)
    settings = {"data.chat_template": "chatml", "data.sequence_length": 128}
    job = train(some, settings)
    assert losses(job) == losses(train(none, settings))
    assert "has 3 records of more than data.sequence_length (128) + 1 tokens" in job.output()
    refused = train(some, settings | {"data.sequence_length": 4}).finish(2)
    assert "Raise data.sequence_length" in refused.output()


def test_bare_ids_train_as_a_pair_does(train, tmp_path, base):
    (tmp_path / "a.txt").write_text(prepared.TEXT)
    prepared.prepare(tmp_path / "a.txt", "--tokenizer", base, "--output", tmp_path / "pair")
    ids = np.array(prepared.read_pair(tmp_path / "pair")[0][0])
    ids.astype("<u2").tofile(tmp_path / "train.bin")
    ids.astype("<u4").tofile(tmp_path / "part-0.npy")
    np.save(tmp_path / "saved.npy", ids)
    expected = losses(train(tmp_path / "pair"))
    for entry in [
        {"path": tmp_path / "train.bin", "format": "uint16"},
        {"path": tmp_path / "part-*.npy", "format": "uint32"},
        tmp_path / "saved.npy",
    ]:
        assert losses(train(entry, environment=NO_PYTHON)) == expected
    as_bytes = train({"path": tmp_path / "a.txt", "format": "bytes"}, environment=NO_PYTHON)
    assert f"{len(prepared.TEXT.encode()):,} tokens for training" in as_bytes.finish().output()


@pytest.mark.parametrize(
    ("name", "more", "words"),
    [
        ("train.bin", {}, '"format":"uint16"'),
        ("ids", {}, "is not text"),
        ("wide.npy", {}, "is not text"),
        ("wide.npy", {"format": "uint16"}, 'its "format" is uint32'),
        ("ids", {"format": "uint32"}, 'its "format" is uint16'),
        ("odd", {"format": "uint16"}, "no whole number of ids"),
        ("ids", {"format": "int8"}, "one of: uint16, uint32, bytes"),
        ("rows.npy", {}, "is not one row"),
        ("list.json", {}, "Set model.tokenizer"),
        ("a.txt", {"text_field": "body"}, "has no records"),
    ],
)
def test_no_binary_or_structured_file_is_read_as_bytes(tmp_path, name, more, words):
    ids = np.arange(100) * 501
    for narrow in ("train.bin", "ids"):
        ids.astype("<u2").tofile(tmp_path / narrow)
    ids.astype("<u4").tofile(tmp_path / "wide.npy")
    np.save(tmp_path / "rows.npy", ids.reshape(2, 50))
    (tmp_path / "odd").write_bytes(b"\1\2\3")
    (tmp_path / "list.json").write_text(json.dumps(TEXTS))
    (tmp_path / "a.txt").write_text(prepared.TEXT)
    entry = json.dumps({"path": str(tmp_path / name)} | more)
    keys = ["model.vocab=50257", f"data.train={entry}", f"output={tmp_path / 'run'}"]
    assert words in braid("train", "configs/tiny.json", *keys, status=2).stderr


def test_keys_of_raw_data_are_not_ignored(tmp_path):
    keys = ["data.chat_template=chatml", f"output={tmp_path / 'run'}"]
    assert "is for raw data" in braid("train", "configs/tiny.json", *keys, status=2).stderr
