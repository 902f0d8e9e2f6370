"""Preference pairs as datasets spell them, and what is refused."""

import json

import pytest
from conftest import as_bytes

preferences = pytest.importorskip("preferences")
prepared = pytest.importorskip("prepared")
pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
BadInput = pytest.importorskip("preparing.errors").BadInput
said, settings_for = preferences.said, preferences.settings_for
tokenizer, prepare = prepared.tokenizer, prepared.preparer

PROMPT = said("system", "Be brief.") + said("user", "Which rank?")
CHOSEN, REJECTED = said("assistant", "The first."), said("assistant", "None.")
EXPLICIT = {"prompt": PROMPT, "chosen": CHOSEN, "rejected": REJECTED}
WHOLE = {"chosen": PROMPT + CHOSEN, "rejected": PROMPT + REJECTED}
TEXTS = {"prompt": "The rank is", "chosen": " first.", "rejected": " lost."}


def sharegpt(message):
    return {
        "from": {"user": "human", "assistant": "gpt"}[message["role"]],
        "value": message["content"],
    }


def sequences_of(pairs):
    """As the prepare fixture returns them."""
    documents = [ids for both, _ in pairs for ids in both]
    masks = [[0] * start + [1] * (len(ids) - start) for both, start in pairs for ids in both]
    return documents, masks


@pytest.mark.parametrize(
    ("record", "meant"),
    [
        (EXPLICIT, EXPLICIT),
        (WHOLE, EXPLICIT),
        (WHOLE | {"prompt": "Which rank?", "messages": WHOLE["chosen"], "score": 9}, EXPLICIT),
        (EXPLICIT | {"chosen": "The first.", "rejected": "None."}, EXPLICIT),
        (EXPLICIT | {"system": "Be brief.", "prompt": "Which rank?"}, EXPLICIT),
        ({key: json.dumps(value) for key, value in EXPLICIT.items()}, EXPLICIT),
        (
            {"conversations": [sharegpt(PROMPT[1])], "system": "Be brief."}
            | {"chosen": sharegpt(CHOSEN[0]), "rejected": sharegpt(REJECTED[0])},
            EXPLICIT,
        ),
        (TEXTS, TEXTS),
        ({key.title(): value for key, value in TEXTS.items()}, TEXTS),
        (TEXTS | {"chosen": " first.<eot>"}, TEXTS),
        ({"chosen": "The rank is first.", "rejected": "The rank is lost.", "id": "a1"}, TEXTS),
    ],
)
def test_every_spelling_gives_transformers_tokens(tmp_path, tokenizer, prepare, record, meant):
    expected = sequences_of(preferences.tokenized(tokenizer.name_or_path, [meant]))
    assert prepare("--pairs", prepared.write_records(tmp_path / "a.jsonl", [record])) == expected
    parquet.write_table(pyarrow.Table.from_pylist([record]), tmp_path / "a.parquet")
    assert prepare("--pairs", tmp_path / "a.parquet") == expected


def test_text_begins_as_the_tokenizer_begins_it(tmp_path, prepare):
    prepared.save_tokenizer(tmp_path / "spaces", marks_spaces=True)
    records = [TEXTS, TEXTS | {"prompt": ""}]
    file = prepared.write_records(tmp_path / "a.jsonl", records)
    assert prepare("--pairs", file, "--tokenizer", tmp_path / "spaces") == sequences_of(
        preferences.tokenized(tmp_path / "spaces", records)
    )


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"text": "a"}, "takes only preference pairs"),
        ({"prompt": "a", "chosen": "b", "rejected": None}, '"rejected" is missing or null'),
        ({"question": "Which?", "chosen": "The one", "rejected": "The other"}, '"question"'),
        ({"problem": "Which one?", "chosen": "The one", "rejected": "The other"}, '"problem"'),
        (TEXTS | {"question": "Which?"}, '"question" would be ignored'),
        (TEXTS | {"images": ["a.png"]}, "only text"),
        ({"chosen": "One", "rejected": "Another"}, 'no "prompt"'),
        ({"chosen": CHOSEN, "rejected": REJECTED}, 'no "prompt"'),
        (WHOLE | {"rejected": PROMPT[1:] + REJECTED}, "the same message"),
        (WHOLE | {"prompt": "Another question"}, '"prompt" would be ignored'),
        (TEXTS | {"system": "Be brief."}, '"system" would be ignored'),
        (TEXTS | {"chosen": 3}, '"chosen" must be'),
    ],
)
def test_a_record_that_would_lose_its_meaning_is_refused(tmp_path, prepare, record, cause):
    with pytest.raises(BadInput, match=f"line 2.*{cause}"):
        prepare("--pairs", prepared.write_records(tmp_path / "a.jsonl", [TEXTS, record]))
    parquet.write_table(pyarrow.Table.from_pylist([record]), tmp_path / "a.parquet")
    with pytest.raises(BadInput, match=f"row 1.*{cause}"):
        prepare("--pairs", tmp_path / "a.parquet")


def test_pairs_that_are_too_long_or_equal_are_counted_and_left_out_whole(start, tmp_path):
    model = preferences.save_model(tmp_path / "model")
    good = preferences.text_pairs(8)
    bad = [TEXTS | {"rejected": " rank" * 99}, TEXTS | {"rejected": TEXTS["chosen"]}]
    bad += [{"chosen": WHOLE["chosen"], "rejected": WHOLE["chosen"]}]
    clean = start(1, settings_for(model, good, tmp_path)).finish()
    raw = start(1, settings_for(model, good[:3] + bad + good[3:], tmp_path)).finish()
    assert "dropped 2 records whose answers are equal" in raw.output()
    assert "has 1 pair of 9 whose prompt and an answer have more than" in raw.output()

    words = ["--tokenizer", model, "--output", tmp_path / "ahead", "--max-length=64", "--pairs"]
    assert "dropped 1 record longer than" in prepared.prepare(tmp_path / "pairs.jsonl", *words)
    settings = settings_for(model, [], tmp_path) | {"data.train": str(tmp_path / "ahead")}
    for job in (raw, start(1, settings).finish()):
        assert preferences.numbers_of(job.events("step")) == preferences.numbers_of(
            clean.events("step")
        )
    refused = start(1, settings | {"train.loss": "next_token"}).finish(2)
    assert "Set train.loss=dpo" in refused.output()


@pytest.mark.parametrize(
    ("changes", "mend"),
    [
        ({"train.loss": "next_token"}, "which needs train.loss=dpo"),
        ({"data.train": "tests/fixtures/prose.txt"}, "plain text, and train.loss=dpo takes only"),
        ({"data.train": as_bytes("tests/fixtures/prose.txt")}, "or set train.loss=next_token"),
        ({"data.sequence_length": 2}, "Raise data.sequence_length"),
        ({"data.split": "99,1"}, "Give more pairs"),
        ({"model.dropout": 0.1}, "set model.dropout=0"),
        ({"train.loss": "next_token", "train.dpo_beta": 0.5}, "set train.loss=dpo"),
    ],
)
def test_what_does_not_fit_the_loss_is_refused_with_the_mend(start, tmp_path, changes, mend):
    settings = settings_for(preferences.save_model(tmp_path / "model"), [TEXTS] * 8, tmp_path)
    job = start(1, settings | changes).finish(2)
    assert mend in job.output()
    assert not job.folder.exists()
