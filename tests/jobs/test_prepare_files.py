"""Every container that prepare_data.py reads gives the clean file's ids, and others are refused."""

import bz2
import gzip
import json
import lzma
import os
import subprocess
import tracemalloc

import pytest

prepared = pytest.importorskip("prepared")
pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
BadInput = pytest.importorskip("preparing.errors").BadInput
read_chunks = pytest.importorskip("preparing.inputs").read_chunks
tokenizer, prepare, small_chunks = prepared.tokenizer, prepared.preparer, prepared.small_chunks

TEXTS = [
    *prepared.TEXT.splitlines(),
    "naïve 日本語 🙂",
    "one\u2028line\x85still",
    ' "]}\n\nb ' * 200,
]
RECORDS = [{"id": i * 10**9, "ok": True, "text": text} for i, text in enumerate(TEXTS)]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS).encode()
ARRAY = json.dumps(RECORDS, indent=2).encode()
BOM = b"\xef\xbb\xbf"


def table_bytes(writer, records=RECORDS):
    sink, table = pyarrow.BufferOutputStream(), pyarrow.Table.from_pylist(records)
    with writer(sink, table.schema) as file:
        file.write_table(table, 20)
    return sink.getvalue().to_pybytes()


def compressed(content, codec):
    return pyarrow.compress(content, codec, asbytes=True)


def test_every_container_and_way_of_saving_gives_the_tokenizers_ids(
    tmp_path, tokenizer, prepare, small_chunks
):
    variants = {
        "clean.jsonl": LINES,
        "windows.jsonl": BOM + b"\r\n" + LINES.replace(b"\n", b"\r\n \r\n"),
        "joined.JSON": LINES.replace(b"\n", b"\n" + BOM).removesuffix(b"\n" + BOM),
        "no-suffix": b"\n" + LINES,
        "wide.jsonl": LINES.decode().encode("utf-16"),
        "array.txt": json.dumps(RECORDS).encode(),
        "indented.Json": BOM + b"\r\n" + ARRAY.replace(b"\n", b"\r\n"),
        "batches": (json.dumps(RECORDS[:9]) + "[]" + json.dumps(RECORDS[9:])).encode(),
        "objects": "\n".join(json.dumps(record, indent=1) for record in RECORDS).encode(),
        "zipped": gzip.compress(BOM + LINES[:500]) + gzip.compress(LINES[500:]),
        "a.JSONL.ZST": compressed(LINES[:500], "zstd") + compressed(LINES[500:], "zstd"),
        "a.json.lz4": compressed(ARRAY, "lz4"),
        "a.bz2": bz2.compress(LINES),
        "a.xz": lzma.compress(ARRAY),
        "table": table_bytes(parquet.ParquetWriter),
        "a.parquet.gz": gzip.compress(table_bytes(parquet.ParquetWriter)),
        "a.feather": table_bytes(pyarrow.ipc.new_file),
        "a.arrow.zst": compressed(table_bytes(pyarrow.ipc.new_stream), "zstd"),
    }
    for name, content in variants.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/data.arrow").write_bytes(table_bytes(pyarrow.ipc.new_stream))
    (tmp_path / "saved/state.json").write_text('{"_data_files": [{"filename": "data.arrow"}]}')
    names = [*variants, "saved"]
    expected = [[*tokenizer(text).input_ids, tokenizer.eos_token_id] for text in TEXTS]
    assert prepare(*(tmp_path / name for name in names)) == (expected * len(names), None)
    assert "fields not read: id, ok\n" in prepare.said


@pytest.mark.parametrize(
    "text", ["[1] See above.", '["Stop," she said.] Then', "{a: b}", "BZh9 is"]
)
def test_prose_may_begin_as_other_files_do(tmp_path, tokenizer, prepare, text):
    (tmp_path / "in").write_text(text)
    assert prepare(tmp_path / "in")[0] == [[*tokenizer(text).input_ids, 0]]


def test_a_file_is_taken_once(tmp_path, prepare):
    given = prepared.write_records(tmp_path / "a.jsonl", [{"text": "a"}])
    (tmp_path / "soft.jsonl").symlink_to(given)
    os.link(given, tmp_path / "hard.jsonl")
    (tmp_path / "copy.jsonl").write_bytes(given.read_bytes())
    assert len(prepare(tmp_path / "*.jsonl", given)[0]) == 2


REFUSED = {
    "tokens": (bytes([1, 2, 5, 1, 200, 3] * 50), 'binary.*"format": "uint16"'),
    "tokens.BIN": (b"abcd" * 50, "binary"),
    "wide.txt": ("text".encode("utf-16-le"), "UTF-16"),
    "late.txt": (prepared.TEXT.encode() + b"\0", "line 64: it has a NUL"),
    "a.zip": (b"PK\3\4abc", "an archive"),
    "a.jsonl": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "a.CSV.gz": (gzip.compress(b"prompt,completion\na,b\n"), "CSV and TSV are not read"),
    "texts.txt": (b'["a", "b"]', r"record 1 \(line 1\): it is not a JSON object"),
    "ids.txt": (b"[1, 2, 3]\n", "not a JSON object"),
    "late.json": (ARRAY.replace(b'"text": "na', b'"t": "na'), r"record 64 \(line 317\).*only"),
    "broken.json": (ARRAY.replace(b'"text": "na', b'"text" "na'), "line 320: it is not JSON"),
    "cut.json": (ARRAY[:-2], "cut short"),
    "cut.zst": (compressed(LINES, "zstd")[:-30], "cut short"),
    "cut.xz": (lzma.compress(LINES)[:-30], "cut short"),
    "cut.arrow": (table_bytes(pyarrow.ipc.new_stream)[:-300], "cut short"),
    "rows": (table_bytes(parquet.ParquetWriter, [*RECORDS, {}]), "row 67: .* null, not text"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_other_files_are_refused_with_the_cause(tmp_path, prepare, small_chunks, name):
    content, message = REFUSED[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInput, match=f"{name}.*{message}"):
        prepare(tmp_path / name)


def test_an_array_on_one_line_is_not_held_whole(tmp_path):
    size = (tmp_path / "in.json").write_text(json.dumps([{"text": "a" * 2000}] * 10_000))
    tracemalloc.start()
    count = sum(len(chunk.texts) for chunk, _ in read_chunks(tmp_path / "in.json", None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 10_000 and peak < size / 5


def test_the_script_reads_a_table_from_a_pipe_and_needs_no_transformers(tmp_path, tokenizer):
    (tmp_path / "transformers.py").write_text("raise SystemExit('imported')")
    words = ["/dev/stdin", "--tokenizer", tokenizer.name_or_path, "--output", tmp_path / "data"]
    subprocess.run(
        [*prepared.SCRIPT, *words],
        input=table_bytes(parquet.ParquetWriter),
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        check=True,
    )
    assert len(prepared.read_pair(tmp_path / "data")[0]) == len(TEXTS)
