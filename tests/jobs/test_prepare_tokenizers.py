"""Tokenizers' files as prepare_data.py reads and writes them, against transformers."""

import json
import subprocess
import sys

import pytest

prepared = pytest.importorskip("prepared")
BadInput = pytest.importorskip("preparing.errors").BadInput
Tokenizer = pytest.importorskip("preparing.tokenizer").Tokenizer
tokenizers, load = prepared.tokenizers, prepared.transformers.AutoTokenizer.from_pretrained
chat, write_records, taught = prepared.chat, prepared.write_records, prepared.taught
tokenizer, prepare, small_chunks = prepared.tokenizer, prepared.preparer, prepared.small_chunks

CONFIG = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<eot>", "bos_token": "<bos>"}
CHATML = ["<|im_start|>", "<|im_end|>"]
NEW_TURNS = prepared.TURNS.replace("<end>", "<|new|>")


@pytest.fixture
def folder_with(tmp_path, tokenizer):
    """A tokenizer's folder with those files; any but a text is written as JSON."""

    def write(backend=tokenizer.backend_tokenizer, config=CONFIG, **files):
        folder = tmp_path / "source"
        folder.mkdir()
        backend.save(str(folder / "tokenizer.json"))
        for stem, value in {"tokenizer_config": config, **files}.items():
            name = stem.replace("model_", "") + (".jinja" if isinstance(value, str) else ".json")
            (folder / name).write_text(value if isinstance(value, str) else json.dumps(value))
        return folder

    return write


@pytest.fixture
def run(tmp_path, prepare):
    def prepare_records(folder, records, *flags):
        return prepare(write_records(tmp_path / "in", records), "--tokenizer", folder, *flags)

    return prepare_records


def stop_tokens(tmp_path):
    return json.loads((tmp_path / "out/data.meta.json").read_text())["stop_tokens"]


def test_the_class_does_not_override_tokenizer_json(folder_with, run, tokenizer):
    backend = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.normalizer = tokenizers.normalizers.Lowercase()
    expected = [*backend.encode("THE MODEL").ids, 0]
    backend.enable_truncation(1)
    backend.enable_padding(length=50)
    folder = folder_with(backend, CONFIG | {"tokenizer_class": "GPT2Tokenizer"})
    assert run(folder, [{"text": "THE MODEL"}])[0] == [expected]


@pytest.mark.parametrize(
    "files",
    [
        {
            "config": CONFIG
            | {
                "added_tokens_decoder": {
                    "401": {"content": "<a>"},
                    "400": {"content": "<b>", "lstrip": True},
                }
            }
        },
        {"config": CONFIG | {"additional_special_tokens": ["<b>"], "pad_token": "<a>"}},
        {"added_tokens": {"<a>": 401, "<b>": 400}},
        {
            "special_tokens_map": {
                "eos_token": {"content": "<a>"},
                "additional_special_tokens": ["<b>"],
            }
        },
    ],
)
def test_the_other_files_add_tokens_as_in_transformers(tmp_path, folder_with, run, files):
    folder, text = folder_with(**files), "x <a> y <b> z"
    [document], _ = run(folder, [{"text": text}])
    assert document == [*load(folder)(text).input_ids, load(folder).eos_token_id]
    saved = tmp_path / "out/data.tokenizer"
    alone = tokenizers.Tokenizer.from_file(str(saved / "tokenizer.json"))
    assert {400, 401} < set(document[:-1]) and alone.encode(text).ids == document[:-1]
    assert [*load(saved)(text).input_ids, load(saved).eos_token_id] == document


@pytest.mark.parametrize(
    "model", [{"model_type": "gpt2"}, {"model_type": "x", "eos_token_id": 400}]
)
def test_implied_special_tokens_are_found_and_written(tmp_path, folder_with, run, tokenizer, model):
    backend = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.add_special_tokens(["<|endoftext|>"])
    [document], _ = run(folder_with(backend, {}, model_config=model), [{"text": "a"}])
    assert document[-1] == load(tmp_path / "out/data.tokenizer").eos_token_id == 400


def test_unchanged_files_are_copied_and_no_other_template_remains(tmp_path, folder_with, run):
    config = CONFIG | {"chat_template": prepared.TURNS}
    folder = folder_with(config=config, chat_template={"chat_template": prepared.TURNS})
    saved = tmp_path / "out/data.tokenizer"
    run(folder, [chat("a", "b")])
    assert all((saved / file.name).read_bytes() == file.read_bytes() for file in folder.iterdir())
    assert (saved / "chat_template.jinja").read_text() == prepared.TURNS
    run(folder, [chat("a", "b")], "--chat-template=plain")
    assert not any("<turn>{{" in file.read_text() for file in saved.iterdir())


def test_transformers_5s_spellings_are_not_passed_on(tmp_path, folder_with, run):
    newer = {"tokenizer_class": "TokenizersBackend", "extra_special_tokens": ["<end>"]}
    run(folder_with(config=CONFIG | newer), [{"text": "a"}])
    config = json.loads((tmp_path / "out/data.tokenizer/tokenizer_config.json").read_text())
    assert config.items() >= (CONFIG | {"additional_special_tokens": ["<end>"]}).items()
    assert "extra_special_tokens" not in config


def test_named_templates_are_chosen_by_the_tools(tmp_path, folder_with, run):
    with_tools = "{% for tool in tools %}{{ tool.function.name }}{% endfor %}" + prepared.TURNS
    named = [
        {"name": "default", "template": prepared.TURNS},
        {"name": "tool_use", "template": with_tools},
    ]
    folder = folder_with(config=CONFIG | {"chat_template": named})
    tools, talk = [{"function": {"name": "tide"}}], chat("a", "b")
    documents, _ = run(folder, [talk, talk | {"tools": tools}])
    for source in (folder, tmp_path / "out/data.tokenizer"):
        render = load(source).apply_chat_template
        assert documents == [render(talk["messages"], given).input_ids for given in (None, tools)]


def test_chatml_adds_its_tokens_and_carries_tools(tmp_path, folder_with, run, prepare):
    call = {"function": {"name": "tide", "arguments": {"port": "Oslo"}}}
    messages = chat("a", "", "high", "b")["messages"]
    messages[1:3] = [messages[1] | {"tool_calls": [call]}, messages[2] | {"role": "tool"}]
    tools = [{"name": "tide"}]
    pair = run(folder_with(), [{"messages": messages, "tools": tools}], "--chat-template=chatml")
    saved = load(tmp_path / "out/data.tokenizer")
    assert pair[0] == [saved.apply_chat_template(messages, tools).input_ids]
    assert taught(saved, pair[0][0], pair[1][0]) == [
        f"<tool_call>\n{json.dumps(call['function'])}\n</tool_call><|im_end|>",
        "b<|im_end|>",
    ]
    assert f"added to the tokenizer: {' '.join(CHATML)}" in prepare.said
    assert stop_tokens(tmp_path) == [401] and set(CHATML) < set(saved.all_special_tokens)


def test_chatmls_tokens_stand_for_its_template(tmp_path, folder_with, run, prepare):
    folder = folder_with(config=CONFIG | {"additional_special_tokens": CHATML})
    run(folder, [{"prompt": "a", "completion": "b"}])
    assert not (tmp_path / "out/data.tokenizer/chat_template.jinja").exists()
    assert stop_tokens(tmp_path) == [0] and "joined 1 prompt" in prepare.said
    [document], _ = run(folder, [chat("a", "b")])
    saved = load(tmp_path / "out/data.tokenizer")
    assert saved.apply_chat_template(chat("a", "b")["messages"]).input_ids == document
    assert saved.decode(document).startswith("<|im_start|>user\na<|im_end|>\n")
    assert "used chatml" in prepare.said


def test_a_turns_end_stops_only_if_it_is_an_added_token(tmp_path, folder_with, run, prepare):
    folder, records = folder_with(chat_template=NEW_TURNS), [chat("a", "b<call>", "c", "d")]
    run(folder, records)
    assert "no token <|new|> (--special-tokens" in prepare.said and stop_tokens(tmp_path) == []
    run(folder, records, "--special-tokens", "<|new|>")
    assert "no token" not in prepare.said and stop_tokens(tmp_path) == [400]
    (folder / "added_tokens.json").write_text('{"<x>": 400, "<|new|>": 401}')  # not special
    [document], [mask] = run(folder, records)
    assert taught(load(folder), document, mask) == ["b<call><|new|>", "d<|new|>"]
    assert stop_tokens(tmp_path) == [401]


def test_the_commonest_stop_token_is_first(tmp_path, folder_with, run):
    template = prepared.TURNS.replace("<end>", "{{ '<call>' if loop.index == 2 else '<end>' }}")
    run(folder_with(chat_template=template), [chat(*"abcdef")])
    assert stop_tokens(tmp_path) == [3, 4]


def test_a_text_has_what_the_post_processor_adds_and_has_it_once(folder_with, run, tokenizer):
    backend = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "<bos> $A <end>", special_tokens=[("<bos>", 1), ("<end>", 3)]
    )
    folder, expected = folder_with(backend), backend.encode("a").ids
    records = [{"text": text} for text in ("a", "<bos>a", "a<end>", "<bos>a<end><eot>")]
    assert run(folder, records)[0] == [[*expected, 0]] * 4
    assert run(folder, records[:3], "--end-of-text=<end>")[0] == [expected] * 3


def test_answers_are_found_where_tokens_do_not_spell_the_text(
    folder_with, run, tokenizer, small_chunks
):
    backend = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.normalizer = tokenizers.normalizers.NFKC()
    # The first shrinks and grows by as much. The rest are enough to give up on spelling.
    records = [chat("\ufb01" * 5, "b2"), chat("a", "b2"), *[chat("e\u0301", "b\u00b2")] * 198]
    records[0]["messages"].append({"role": "user", "content": "\u0149" * 5})
    documents, masks = run(folder_with(backend, chat_template=prepared.TURNS), records)
    assert [taught(tokenizer, *pair) for pair in zip(documents, masks, strict=True)] == [
        ["b2<end>"]
    ] * 200


@pytest.mark.parametrize(("unknown", "message"), [("?", "unknown token of 'é'"), (None, "for 'é'")])
def test_text_without_a_token_is_refused(tmp_path, folder_with, run, prepare, unknown, message):
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE({"?": 0, "a": 1, "\n": 2}, [], unk_token=unknown)
    )
    folder = folder_with(backend)
    with pytest.raises(BadInput, match=f"line 2: the tokenizer .*{message}"):
        run(folder, [{"text": "<bos>a?"}, {"text": "aé"}])
    (tmp_path / "book").write_text("a\na\naé")
    with pytest.raises(BadInput, match=f"book, line 3: the tokenizer .*{message}"):
        prepare(tmp_path / "book", "--tokenizer", folder)
    prepare(tmp_path / "book", "--tokenizer", folder, "--skip-bad-records")
    assert "warning: the tokenizer lacks some characters" in prepare.said


def test_a_text_is_not_cut_within_a_token(tmp_path, folder_with, prepare):
    (tmp_path / "book").write_text("aa bb." * 1000)
    [document], _ = prepare(
        tmp_path / "book", "--tokenizer", folder_with(), "--special-tokens=aa bb."
    )
    assert document == [400] * 1000 + [0]


def test_a_record_that_the_tokenizer_refuses_is_named(folder_with, run):
    folder = folder_with(tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "absent")))
    with pytest.raises(BadInput, match="line 2: the tokenizer refuses it"):
        run(folder, [{"text": "a"}, {"text": "b"}])


def test_older_files_are_converted_by_transformers(
    tmp_path, folder_with, run, tokenizer, monkeypatch
):
    folder = folder_with(config=CONFIG | {"tokenizer_class": "GPT2Tokenizer", "unk_token": None})
    tokenizer.backend_tokenizer.model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    expected = [[*tokenizer(prepared.TEXT).input_ids, 0]]
    assert run(folder, [{"text": prepared.TEXT}])[0] == expected
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(
        BadInput, match="has vocab.json and no tokenizer.json.*install transformers"
    ):
        Tokenizer.from_folder(folder)
    assert Tokenizer.from_folder(tmp_path / "out/data.tokenizer").special_id("eos_token") == 0


def test_a_template_cannot_change_its_messages(folder_with, run):
    with pytest.raises(BadInput, match="refuses it: .*unsafe"):
        run(folder_with(chat_template="{{ messages.pop() }}"), [chat("a", "b")])


def test_the_tokenizer_loads_nothing_heavy():
    code = "import sys, preparing.tokenizer; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output(
        [sys.executable, "-B", "-c", code], cwd=prepared.ROOT / "scripts"
    )
    assert b"tokenizers" in loaded.split()
    assert not {b"numpy", b"pyarrow", b"transformers"} & set(loaded.split())


def test_missing_packages_are_named_in_one_line():
    words = [
        sys.executable,
        "-BS",
        "-c",
        "import preparing.packages as p; print(p.how_to_install(p.missing_packages()))",
    ]
    [line] = subprocess.check_output(words, cwd=prepared.ROOT / "scripts", text=True).splitlines()
    assert "tokenizers" in line and line.endswith(
        f"install -r {prepared.ROOT}/scripts/requirements.txt"
    )
