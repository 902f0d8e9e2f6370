"""Each record format gives transformers' ids, and content that would be lost is refused."""

import itertools
import json

import pytest
from chat_templates import EVERYTHING

prepared = pytest.importorskip("prepared")
pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
BadInput = pytest.importorskip("preparing.errors").BadInput
chat, write_records, taught = prepared.chat, prepared.write_records, prepared.taught
tokenizer, prepare = prepared.tokenizer, prepared.preparer


def turn(role, content=None, **others):
    return {"role": role, "content": content, **others}


def said(speaker, value, **others):
    return {"from": speaker, "value": value, **others}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def tool_use(name="tide", key="port", value="Oslo"):
    schema = {"name": name, "parameters": {"properties": {key: {"type": "string"}}}}
    call = {"type": "function", "function": {"name": name, "arguments": {key: value}}}
    messages = [turn("user", "q"), turn("assistant", tool_calls=[call]), turn("tool", '{"h": 1}')]
    tools = [{"type": "function", "function": schema}]
    return {"messages": [*messages, turn("assistant", "42")], "tools": tools}


@pytest.fixture
def prepare_with(tmp_path, prepare):
    def run(template, given):
        (tmp_path / "template").write_text(template)
        path = write_records(tmp_path / "in.jsonl", given) if isinstance(given, list) else given
        return prepare(path, "--chat-template", tmp_path / "template")

    return run


def ids_of(tokenizer, template, messages, **context):
    return tokenizer.apply_chat_template(messages, chat_template=template, **context).input_ids


TALK = [turn("system", "s"), *chat("a", "b", "c\n\nd", "é")["messages"]]
TOOL_USE = tool_use()
ASKED, _, REPLY, LAST = TOOL_USE["messages"]
OLDER_CALL = {"name": "tide", "arguments": '{"port":"Oslo"}'}
SPELLINGS = {
    "talk": (
        {"messages": TALK},
        {"messages": json.dumps(TALK), "prompt": "a", "tools": None},
        {"messages": [json.dumps(message) for message in TALK], "tools": "[]"},
        {"messages": {key: [message[key] for message in TALK] for key in ("role", "content")}},
        {"messages": [*TALK[:3], turn("user", parts("c\n", "d")), turn("assistant", refusal="é")]},
        {
            "system": "s",
            "conversations": list(map(said, ["human", "gpt"] * 2, ["a", "b", "c\n\nd", "é"])),
        },
        {"system": "s", "history": [["a", "b"]], "instruction": "c", "input": "d", "output": "é"},
        {"system": "s", "history": TALK[1:3], "instruction": "c", "context": "d", "response": "é"},
        {"prompt": TALK[:2], "completion": TALK[2:], "label": True, "messages": []},
        {"Messages": [{"Role": m["role"].title(), "CONTENT": m["content"]} for m in TALK]},
        {"prompt": json.dumps(TALK[:2]), "completion": json.dumps(TALK[2:])},
    ),
    "tools": (
        TOOL_USE,
        {
            "messages": [ASKED, turn("assistant", tool_calls=[{"function": OLDER_CALL}])]
            + [turn("tool", {"h": 1}), LAST],
            "tools": [json.dumps(tool) for tool in TOOL_USE["tools"]],
        },
        {
            "messages": [ASKED, turn("assistant", function_call=OLDER_CALL)]
            + [REPLY | {"role": "function"}, LAST],
            "functions": [tool["function"] for tool in TOOL_USE["tools"]],
        },
        {
            "conversations": [said("human", "q"), said("function_call", json.dumps(OLDER_CALL))]
            + [said("observation", '{"h": 1}'), said("gpt", "42")],
            "tools": json.dumps(TOOL_USE["tools"]),
        },
    ),
    "null argument": (tool_use(value=None),),
    "names": (
        {"messages": [turn("developer", "s"), ASKED | {"name": "Al"}, LAST | {"name": "B"}]},
    ),
    "reasoning": ({"messages": [ASKED, LAST | {"reasoning": "so"}]},),
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_record_formats_give_the_ids_of_apply_chat_template(tokenizer, prepare_with, kind):
    records = list(SPELLINGS[kind])
    documents, masks = prepare_with(EVERYTHING, records)
    assert documents == [ids_of(tokenizer, EVERYTHING, **records[0])] * len(records)
    assert masks == masks[:1] * len(records)
    answers = [message for message in records[0]["messages"] if message["role"] == "assistant"]
    assert len(taught(tokenizer, documents[0], masks[0])) == len(answers)


def test_variables_and_documents_reach_the_template(tokenizer, prepare, prepare_with):
    sources = [{"title": "t", "text": "x"}]
    record = {"messages": TALK, "documents": sources, "chat_template_kwargs": {"mood": "m", "k": 1}}
    documents, _ = prepare_with(EVERYTHING, [record])
    assert documents == [ids_of(tokenizer, EVERYTHING, TALK, documents=sources, mood="m")]
    assert "fields not read: chat_template_kwargs.k\n" in prepare.said


def test_what_arrow_has_padded_or_made_json_is_as_it_was(tmp_path, tokenizer, prepare_with):
    records = [tool_use(), tool_use("wind", "day")]
    expected = [ids_of(tokenizer, EVERYTHING, **record) for record in records]
    table = pyarrow.Table.from_pylist(records)
    assert prepare_with(EVERYTHING, table.to_pylist())[0] == expected
    parquet.write_table(table, tmp_path / "padded")
    assert prepare_with(EVERYTHING, tmp_path / "padded")[0] == expected

    def as_json(values):
        return pyarrow.array(values, pyarrow.string()).cast(pyarrow.json_())

    # datasets' Json feature keeps a text that is JSON already as it is.
    contents = as_json([json.dumps(parts("q")), None, '{"h": 1}', "42"])
    roles = pyarrow.array([message["role"] for message in records[0]["messages"]])
    calls = as_json([json.dumps(message.get("tool_calls")) for message in records[0]["messages"]])
    turns = pyarrow.StructArray.from_arrays(
        [roles, contents, calls], ["role", "content", "tool_calls"]
    )
    columns = {"messages": pyarrow.ListArray.from_arrays([0, 4], turns)}
    columns["tools"] = as_json([json.dumps(records[0]["tools"])])
    parquet.write_table(pyarrow.table(columns), tmp_path / "json")
    assert prepare_with(EVERYTHING, tmp_path / "json")[0] == expected[:1]


def each_turn(body, condition="true"):
    return f"{{% for m in messages if {condition} %}}<turn>{body}<end>{{% endfor %}}"


@pytest.mark.parametrize(
    ("body", "first", "shown"),
    [
        (
            "{{ m.content if m.content is string else m.content | join('+', 'text') }}",
            "user",
            "a+b",
        ),
        ("{{ m.content if m.content is string else m.content[0].text }}", "user", "a\nb"),
        ("{{ m.content }}", "user", "a\nb"),
        ("{{ ':' + m.content }}", "user", ":a\nb"),
        (
            "{{ {'system': 'S', 'user': '', 'assistant': ''}[m.role] + m.content }}",
            "developer",
            "Sa\nb",
        ),
    ],
)
def test_a_template_is_given_what_it_can_render(tokenizer, prepare_with, body, first, shown):
    record = {"messages": [turn(first, parts("a", "b")), LAST]}
    [document], _ = prepare_with(each_turn(body), [record])
    assert tokenizer.decode(document).startswith(f"<turn>{shown}<end>")


def test_arguments_stay_text_for_a_template_that_prints_them(tokenizer, prepare_with):
    template = each_turn(
        "{{ '' + m.content }}{{ m.tool_calls[0].function.values() | join if m.tool_calls }}"
    )
    record = {"messages": [ASKED, turn("assistant", function_call=OLDER_CALL)]}
    [document], [mask] = prepare_with(template, [record])
    # With no generation prompt, the model must open its turn too.
    assert taught(tokenizer, document, mask) == ['<turn>tide{"port":"Oslo"}<end>']


@pytest.mark.parametrize("mark", [{"weight": 0.0}, {"loss": False}, {"train": False}])
def test_a_turn_may_be_left_untrained(tokenizer, prepare_with, mark):
    turns = [said("human", "a"), said("gpt", "b", **mark), said("human", "c"), said("gpt", "d")]
    [document], [mask] = prepare_with(prepared.TURNS, [{"conversations": turns}])
    assert taught(tokenizer, document, mask) == ["d<end>"]


CONTENT = each_turn("{{ m.content }}")
CALLS = "{{ m.tool_calls | tojson if m.tool_calls else m.content }}"
NAMES = "{{ m.tool_calls[0].function.name if m.tool_calls else m.content }}"
CALLED = {"messages": TOOL_USE["messages"]}
IMAGE = {"type": "image_url", "image_url": {"url": "a.png"}, "text": None}
SPOKEN_CALL = turn("assistant", "Let me see", function_call=OLDER_CALL)


@pytest.mark.parametrize(
    ("template", "record", "message"),
    [
        (CONTENT, {"messages": [turn("user", [IMAGE]), LAST]}, 'the type "image_url"'),
        (CONTENT, chat("a", "b") | {"images": ["a.png"]}, '"images" would be ignored'),
        (CONTENT, chat("a", "b") | {"text": "other"}, '"text" would be ignored'),
        (CONTENT, {"messages": TALK, "system": "other"}, '"system" would be ignored'),
        (CONTENT, {"prompt": "a", "completion": "b", "context": "c"}, '"context" would be'),
        (CONTENT, {"prompt": "other", "text": "a"}, '"prompt" would be ignored.*--text-field'),
        (CONTENT, {"messages": [ASKED | {"context": "c"}, LAST]}, 'message.s "context" would'),
        (CONTENT, {"instruction": "a", "output": "b", "label": 0}, "a class or a bad answer"),
        (CONTENT, {"prompt": "a", "chosen": "b", "rejected": "c"}, "a preference pair"),
        (CONTENT, {"instruction": "a", "input": ["b"], "output": "c"}, '"input" is .* not text'),
        (CONTENT, {"messages": TALK, "tools": TOOL_USE["tools"]}, 'leaves out its "tools"'),
        (CONTENT, {"messages": TALK, "documents": [{"text": "x"}]}, 'leaves out its "documents"'),
        (CONTENT, {"messages": [ASKED, LAST | {"reasoning_content": "so"}]}, "reasoning"),
        (CONTENT, {"messages": [ASKED, LAST | {"weight": 0.5}]}, '"weight" that is not'),
        (
            each_turn("{{ m.content }}", "m.role != 'system'"),
            {"messages": [turn("system", "q"), ASKED, LAST]},
            r"its system message \(number 1\).*--chat-template",
        ),
        (each_turn("{{ m.content[:20] }}"), chat("a" * 50, "b"), "its user message"),
        (each_turn(CALLS, "m.role != 'tool'"), CALLED, "its tool message"),
        (each_turn(NAMES), CALLED, "the arguments of its call"),
        (each_turn(CALLS), {"messages": [ASKED, SPOKEN_CALL]}, "the text of its answer"),
        (
            each_turn(CALLS),
            {
                "messages": [
                    ASKED,
                    turn("assistant", function_call={"name": "f", "arguments": "{a"}),
                ]
            },
            '"arguments" that are not JSON',
        ),
    ],
    ids=itertools.count(),
)
def test_content_that_would_be_lost_is_refused(prepare_with, template, record, message):
    with pytest.raises(BadInput, match=f"in.jsonl, line 2: .*{message}"):
        prepare_with(template, [chat("a", "b"), record])


def test_a_field_that_repeats_the_text_is_no_loss(tokenizer, prepare_with):
    record = {
        "instruction": "Say b",
        "input": "",
        "output": "b",
        "text": "Q: Say b A: b",
        "label": 0,
    }
    assert prepare_with(CONTENT, [record]) == ([[*tokenizer(record["text"]).input_ids, 0]], None)
