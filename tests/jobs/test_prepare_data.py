"""scripts/prepare_data.py, against the tokenizer itself."""

import gzip
import itertools
import json
import os
import signal
import subprocess
import time

import pytest
from chat_templates import (
    MOVES_TOOLS,
    NAMES_CALLS,
    NO_OPENING,
    OPENS_THOUGHT,
    PLAIN,
    REASONING,
    WITH_MARKERS,
)

prepared = pytest.importorskip("prepared")
pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
BadInput = pytest.importorskip("preparing.errors").BadInput
chat, write_records, taught = prepared.chat, prepared.write_records, prepared.taught
tokenizer, prepare, small_chunks = prepared.tokenizer, prepared.preparer, prepared.small_chunks

TEXTS = [*prepared.TEXT.splitlines(), "naïve 日本語 🙂", "one\u2028line\x85still", " a\n\nb "]

TWO_TURNS = chat("say the", "the", "the model", " say <turn> the ")
CALLING = {
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "time?"}]},
        {"role": "assistant", "content": None, "tool_calls": [{"name": "clock"}]},
        {"role": "tool", "content": "noon"},
        {"role": "assistant", "content": "noon"},
    ]
}
REASONED = {"role": "assistant", "content": "noon", "reasoning_content": "so"}


@pytest.mark.parametrize("marks_spaces", [False, True])
def test_a_text_is_one_document_however_it_is_cut_up(tmp_path, prepare, small_chunks, marks_spaces):
    tokenizer = prepared.save_tokenizer(tmp_path / "other", marks_spaces=marks_spaces)
    (tmp_path / "book.txt").write_text("\ufeff" + prepared.TEXT, "utf-8", newline="\r\n")
    (tmp_path / "empty.txt").write_text("")
    (tmp_path / "note.txt").write_text("{not json}")
    words = [tmp_path / "*.txt", "--tokenizer", tmp_path / "other"]
    expected = [[*tokenizer(text).input_ids, 0] for text in (prepared.TEXT, "{not json}")]
    assert prepare(*words) == (expected, None)
    assert prepare(*words, "--max-length", len(expected[0]) - 1) == (expected[1:], None)
    assert "dropped 1 record longer than" in prepare.said


def test_ids_past_two_bytes_are_kept(tmp_path, prepare):
    words = prepared.tokenizers.models.WordLevel({"a": 0, "b": 32768, "c": 65536, "d": 128255}, "a")
    backend = prepared.tokenizers.Tokenizer(words)
    backend.pre_tokenizer = prepared.tokenizers.pre_tokenizers.Whitespace()
    prepared.transformers.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(
        tmp_path / "wide"
    )
    words = [write_records(tmp_path / "in", [{"body": "b c d"}]), "--text-field=body"]
    words += ["--tokenizer", tmp_path / "wide"]
    with pytest.raises(BadInput, match="no end-of-text token"):
        prepare(*words)
    assert prepare(*words, "--end-of-text=a") == ([[32768, 65536, 128255, 0]], None)


@pytest.mark.parametrize(
    ("template", "record", "answers"),
    [
        (prepared.TURNS, TWO_TURNS, ["the<end>", "say <turn> the<end>"]),
        (prepared.TURNS, chat("a", "", "unanswered"), ["<end>"]),
        (prepared.TURNS, {"prompt": "the", "completion": "the"}, ["the<end>"]),
        (WITH_MARKERS, TWO_TURNS, ["the<end>", " say <turn> the <end>"]),
        (NO_OPENING, chat("a", "the", "b", "model"), [" the <eot>", " model <eot>"]),
        (NO_OPENING, chat("a", "4", "b", "?"), [" 4 <eot>", " ? <eot>"]),  # the space is a token
        (PLAIN, TWO_TURNS, ["the<eot>", " say <turn> the <eot>"]),
        (
            REASONING,
            chat("a", "<think>gone</think>b", "c", "d"),
            ["b<end>", "<think>\n\n</think>\n\nd<end>"],
        ),
        (
            REASONING,
            {"messages": [*CALLING["messages"][:3], REASONED]},
            [
                '<think>\n\n</think>\n\n[{"name": "clock"}]<call>',
                "<think>\nso\n</think>\n\nnoon<end>",
            ],
        ),
        (
            PLAIN,
            chat("a", "User:\nb\nAssistant:\nc", "b", "d"),
            ["User:\nb\nAssistant:\nc<eot>", "d<eot>"],
        ),
        (
            MOVES_TOOLS,
            {"messages": chat("a", "b")["messages"] + CALLING["messages"]},
            ["b<eot>", "clock<eot>", "noon<eot>"],
        ),
        (OPENS_THOUGHT, {"messages": [*chat("a")["messages"], REASONED]}, ["so</think>noon<end>"]),
        (NAMES_CALLS, CALLING, ["clock<end>", "noon<end>"]),
    ],
    ids=itertools.count(),
)
def test_only_answers_and_their_ends_count(tmp_path, tokenizer, prepare, template, record, answers):
    (tmp_path / "template").write_text(template)
    given = write_records(tmp_path / "in.jsonl", [record])
    [document], [mask] = prepare(given, "--chat-template", tmp_path / "template")
    assert taught(tokenizer, document, mask) == answers
    if "tool_calls" not in str(record):
        messages = record.get("messages") or chat(*record.values())["messages"]
        assert document == tokenizer.apply_chat_template(messages, chat_template=template).input_ids


def test_records_of_all_kinds_mix(tmp_path, tokenizer, prepare, small_chunks):
    turns = chat("a", "b", "c", "d", "e", "f")["messages"]
    records = [{"text": text} for text in TEXTS[:20]] + [
        {"prompt": turns[:3], "completion": turns[3:]},
        {"messages": [turns[0], turns[1] | {"weight": 0}, *turns[2:4]], "text": "a b c d"},
        chat("a", prepared.TEXT),
        {"text": ""},
        *({"text": text} for text in TEXTS[:20]),
    ]
    documents, masks = prepare(write_records(tmp_path / "in", records), "--max-length=200")
    plain = [[text + "<eot>"] for text in TEXTS[:20]]
    found = [taught(tokenizer, *pair) for pair in zip(documents, masks, strict=True)]
    assert found == [*plain, ["d<end>", "f<end>"], ["d<end>"], *plain]
    assert "1 record longer than --max-length 200\ndropped 1 record with no text" in prepare.said

    parquet.write_table(
        pyarrow.Table.from_pylist([{"messages": records[21]["messages"]}]), tmp_path / "table"
    )
    assert prepare(tmp_path / "table") == ([documents[21]], [masks[21]])


def test_sharegpt_and_alpaca_are_conversations(tmp_path, prepare):
    turns = [{"from": "human", "value": "a\n\nb"}, {"from": "gpt", "value": "c"}]
    records = [
        {"messages": [{"role": "system", "content": "s"}, *chat("a\n\nb", "c")["messages"]]},
        {"system": "s", "conversations": turns},
        {"system": "s", "instruction": "a", "input": "b", "output": "c"},
    ]
    (tmp_path / "config.json").write_text(json.dumps({"chat_template": PLAIN}))
    given = write_records(tmp_path / "in", records)
    documents, masks = prepare(given, "--chat-template", tmp_path / "config.json")
    assert (documents, masks) == (documents[:1] * 3, masks[:1] * 3)
    assert (tmp_path / "out/data.tokenizer/chat_template.jinja").read_text() == PLAIN


def test_parquet_adds_no_nulls_to_calls(tmp_path, tokenizer, prepare):
    calls = [[{"name": "f", "arguments": {key: 1}}] for key in "xy"]
    rows = [
        {"messages": [*chat("a")["messages"], {"role": "assistant", "tool_calls": c}]}
        for c in calls
    ]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "table")
    (tmp_path / "template").write_text(REASONING)
    documents, _ = prepare(tmp_path / "table", "--chat-template", tmp_path / "template")
    assert json.dumps(calls[1]) in tokenizer.decode(documents[1])


def test_what_is_doubtful_is_counted(tmp_path, prepare):
    (tmp_path / "template").write_text(
        "{% for m in messages %}{{ m.content.split('</think>')[-1] }}|{% endfor %}"
    )
    thought = chat("a", "<think>so</think>b", "c", "d")
    odd = {"prompt": [{"role": "human", "content": "a"}], "completion": "b"}
    given = write_records(tmp_path / "in", [odd, thought, thought, chat("<end>", "b")])
    prepare(given, "--chat-template", tmp_path / "template")
    assert "a role is none of" in prepare.said
    assert f"an earlier answer's reasoning in 2 records, from {given}, line 2" in prepare.said
    assert "became that token in 1 record" in prepare.said
    assert "no token that ends the last answer in 4 records" in prepare.said


def test_the_summary_has_what_was_kept_and_cut_and_a_sample(tmp_path, tokenizer, prepare):
    long = chat("a", prepared.TEXT)
    records = [{"text": "a", "url": "b"}, long, chat("\x1b[1m", "b") | {"id": 1, "label": True}]
    records += [{"prompt": "a", "completion": "c", "label": False}]
    given = write_records(tmp_path / "in", records)
    documents, _ = prepare(given, given, "--max-length=99")
    most, cut = len(documents[1]), len(tokenizer.apply_chat_template(long["messages"]).input_ids)
    shown = r"<bos><turn>user\n\u001b[1m<end>\n<turn>assistant\n[[b<end>]]\n"
    assert prepare.said.partition(".idx: ")[2].splitlines() == [
        f"2 documents, {2 + most} tokens, of which 4 are trained on; the longest has {most}",
        "dropped 1 record longer than --max-length 99",
        'dropped 1 record whose "label" is false',
        f"what was too long had {cut:,} tokens",
        f"passed over 1 repeated file, from {given}",
        "fields not read: url, id",
        "each text ends with <eot>",
        f"sample, trained on within [[ ]]: {shown}",
    ]


def test_for_a_config_messages_name_its_keys(tmp_path, tokenizer):
    from preparing.pipeline import prepare
    from preparing.settings import Settings

    def run(records, **choices):
        given, heard = write_records(tmp_path / "in", records), []
        settings = Settings(tokenizer.name_or_path, in_config=True, **choices)
        said = prepare([given], str(tmp_path / "entry"), settings, 1, lambda *n: heard.append(n))
        assert heard[-1] == (given.stat().st_size,) * 2
        return said

    assert "entry" not in run([{"text": "a"}])
    with pytest.raises(BadInput, match='"text_field" names.*data.skip_bad_records=true'):
        run([{"body": "a"}])
    with pytest.raises(BadInput, match="^data.chat_template: 'chatlm' is no file.*chatml or plain"):
        run([], chat_template="chatlm")


def test_without_a_template_a_completion_follows_its_prompt(tmp_path, prepare):
    base = prepared.save_tokenizer(tmp_path / "base", template=None)
    given = write_records(
        tmp_path / "in", [{"prompt": "Every rank", "completion": " has the same"}]
    )
    [document], [mask] = prepare(given, "--tokenizer", tmp_path / "base")
    assert base.decode(document) == "Every rank has the same<eot>"
    assert taught(base, document, mask) == [" has the same<eot>"]
    with pytest.raises(BadInput, match="line 1: conversations need a chat template.*to plain"):
        prepare(write_records(tmp_path / "in", [chat("a", "b")]), "--tokenizer", tmp_path / "base")


def test_a_bad_record_is_named_and_the_old_output_stays(tmp_path, prepare, small_chunks):
    good = write_records(tmp_path / "good", [{"text": text} for text in TEXTS[:30]])
    before = prepare(good)
    names = sorted(os.listdir(tmp_path / "out"))
    flaws = {
        b'{"text": "cut': "not JSON",
        b"[1]": "not a JSON object",
        b'{"content": "a"}': 'only "content"',
        b'{"text": null}': "null, not text",
        b'{"text": "caf\xe9"}': "not UTF-8",
        b'{"text": "\\ud83d"}': "surrogate",
        b'{"messages": [{"from": "human"}]}': 'needs a "role"',
        json.dumps(chat("a")).encode(): "no answer",
        b'{"messages": [{"role": "gpt", "content": ""}]}': 'only "assistant"',
        b'{"messages": [{"role": "assistant", "tool_calls": 1}]}': '"tool_calls" that are not',
        b'{"text": ' + b"[" * 100_000: "cannot be read as JSON",
        json.dumps(CALLING).encode(): "leaves out its call of 'clock'",
    }
    for line, message in flaws.items():
        (tmp_path / "bad.jsonl").write_bytes(good.read_bytes() + b"\r\n" + line + b"\n")
        with pytest.raises(BadInput, match=f"bad.jsonl, line 32: .*{message}"):
            prepare(good, tmp_path / "bad.jsonl")
    files = {
        "latin.txt": (prepared.TEXT.encode() + b"caf\xe9", "line 64"),
        "cut.gz": (gzip.compress(good.read_bytes())[:-30], "cut short"),
        "cut.parquet": (b"PAR1....", "cut short"),
        "blank.jsonl": (b"\n\n", "no records"),
    }
    for name, (content, message) in files.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(BadInput, match=f"{name}.*{message}"):
            prepare(tmp_path / name)
    assert sorted(os.listdir(tmp_path / "out")) == names
    assert prepared.read_pair(tmp_path / "out/data") == before
    assert prepare(tmp_path / "bad.jsonl", "--skip-bad-records") == before
    assert "bad.jsonl, line 32" in prepare.said


@pytest.mark.parametrize("lines_before", [0, 30])
def test_a_line_may_be_as_long_as_the_limit(
    tmp_path, prepare, small_chunks, monkeypatch, lines_before
):
    monkeypatch.setattr("preparing.chunks.LONGEST_RECORD", 2000)
    before = [{"text": text} for text in TEXTS[:lines_before]]
    longest = "a" * (2000 - len(json.dumps({"text": ""})))
    documents, _ = prepare(write_records(tmp_path / "in.jsonl", [*before, {"text": longest}]))
    assert len(documents) == lines_before + 1
    with pytest.raises(BadInput, match=f"line {lines_before + 1}: it has over 2,000 characters"):
        prepare(write_records(tmp_path / "in.jsonl", [*before, {"text": longest + "a"}]))


def test_an_endless_template_is_refused(tmp_path, prepare):
    with pytest.raises(BadInput, match="'/dev/zero' has over 16,777,216 characters"):
        prepare(write_records(tmp_path / "in", [chat("a", "b")]), "--chat-template", "/dev/zero")


def test_replacing_leaves_no_old_mask_and_spares_other_files(tmp_path, prepare):
    prepare(write_records(tmp_path / "in", [chat("a", "b")]))
    assert prepare(write_records(tmp_path / "in", [{"text": "a"}]))[1] is None
    (tmp_path / "weights.bin").write_text("precious")
    with pytest.raises(BadInput, match="would be lost"):
        prepare(tmp_path / "in", "--output", tmp_path / "weights")


def test_a_signal_leaves_nothing(tmp_path, tokenizer):
    words = ["/dev/stdin", "--tokenizer", tokenizer.name_or_path, "--output", tmp_path / "data"]
    with subprocess.Popen(
        [*prepared.SCRIPT, *words, "--workers=1"], stdin=subprocess.PIPE
    ) as script:
        while not any(path.stat().st_size for path in tmp_path.glob(".*/*.bin")):
            assert script.poll() is None
            script.stdin.write(prepared.TEXT.encode() * 10)
            time.sleep(0.01)
        script.send_signal(signal.SIGTERM)
        assert script.wait(timeout=60) == 128 + signal.SIGTERM
    assert not os.listdir(tmp_path)


def test_a_speakers_name_that_the_template_leaves_out_is_counted(tmp_path):
    prepared.save_tokenizer(tmp_path / "tokenizer")
    record = chat("a", "b")
    record["messages"][0]["name"] = "speaker_7"
    given = prepared.write_records(tmp_path / "in.jsonl", [chat("c", "d"), record])
    flags = ["--tokenizer", tmp_path / "tokenizer", "--chat-template=chatml"]
    summary = prepared.prepare(given, *flags, "--output", tmp_path / "out")
    assert 'leaves out a message\'s "name" in 1 record' in summary
