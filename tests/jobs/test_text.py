"""Text through `braid sample`, `chat` and `serve`, with transformers and tokenizers as oracles."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import braid
from launched_job import BIN
from terminals import terminal_fixture  # noqa: F401

openai = pytest.importorskip("openai")
prepared = pytest.importorskip("prepared")
random_models = pytest.importorskip("random_models")
tokenizers = pytest.importorskip("tokenizers")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

torch.set_num_threads(1)

ROWS = 704  # more than any tokenizer here has tokens
LONG = 1_000_000  # tokens, which take longer than any test
PROMPT = "The layout é語"
QUESTION = {"role": "user", "content": "What is 語?"}
WITH_TOOLS = "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}" + prepared.TURNS


def save_like_llama2(folder):
    """Marked spaces, of which a text's first is dropped, and byte fallback."""
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=400, show_progress=False)
    learner.train_from_iterator([prepared.TEXT], trainer)
    learned = json.loads(learner.to_str())["model"]
    names = [*prepared.SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *learned["vocab"]]
    vocab = {name: number for number, name in enumerate(names)}
    merges = [tuple(pair) for pair in learned["merges"]]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges, byte_fallback=True))
    backend.add_special_tokens(prepared.SPECIAL)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "<bos> $A", special_tokens=[("<bos>", 1)]
    )
    steps = tokenizers.decoders
    backend.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1, 0)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<bos>", chat_template=WITH_TOOLS
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


class Model:
    """Its weights are random, so it samples broken characters, special tokens and spare rows."""

    def __init__(self, folder, save_tokenizer=prepared.save_tokenizer, context=256):
        self.folder, self.save_tokenizer = folder, save_tokenizer
        self.tokenizer = save_tokenizer(folder)
        self.decode = self.tokenizer.backend_tokenizer.decode
        self.network = random_models.random_model(
            "qwen3", vocab_size=ROWS, max_position_embeddings=context
        )
        self.network.save_pretrained(folder)

    def greedy(self, ids, count):
        tokens = self.network.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
        return tokens[0, len(ids) :].tolist()

    def chat_ids(self, messages, **options):
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)[
            "input_ids"
        ]


@pytest.fixture(scope="module", params=[prepared.save_tokenizer, save_like_llama2])
def model(request, tmp_path_factory):
    return Model(tmp_path_factory.mktemp("text") / "model", request.param)


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    return Model(tmp_path_factory.mktemp("endless") / "model", context=LONG)


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def client_of(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0)


def chat(folder, lines, *flags, status=0):
    command = [BIN / "braid", "chat", folder, "--device=cpu", *flags]
    done = subprocess.run(command, input=lines.encode(), capture_output=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stdout.decode(), done.stderr.decode()


def sample(folder, prompt, *flags):
    command = [BIN / "braid", "sample", folder, "--device=cpu", "--temperature=0", *flags]
    done = subprocess.run([*command, "--prompt", prompt], capture_output=True, check=True)
    return done.stdout.decode(), done.stderr.decode()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def helpers_of(server):
    lists = Path(f"/proc/{server.process.pid}/task").glob("*/children")
    return [int(pid) for children in lists for pid in children.read_text().split()]


def test_greedy_text_is_that_of_transformers_by_every_route(tmp_path, model, serve):
    system = {"role": "system", "content": "Be brief."}
    ids = model.chat_ids([system, QUESTION])
    drawn = model.greedy(ids, 12)
    stopping = Model(tmp_path / "model", model.save_tokenizer)
    stopping.network.generation_config.update(eos_token_id=[0, drawn[-1]])
    stopping.network.save_pretrained(stopping.folder)
    drawn = stopping.greedy(ids, 30)
    first = model.decode(drawn[:-1])
    later = [system, QUESTION, {"role": "assistant", "content": first}, QUESTION]
    second = [t for t in stopping.greedy(model.chat_ids(later), 30) if t != drawn[-1]]
    assert first and first != model.decode(second)

    lines = "\ufeff{0}\r\n\n{0}\n/new\n{0}".format(QUESTION["content"])
    flags = ["--system", system["content"], "--temperature=0", "--max-tokens=30"]
    assert chat(stopping.folder, lines, *flags)[0] == f"{first}\n{model.decode(second)}\n{first}\n"

    chats = client_of(serve(stopping.folder)).chat.completions
    fields = {"model": "any", "messages": [system, QUESTION], "temperature": 0}
    whole = chats.create(**fields)
    with chats.stream(**fields, stream_options={"include_usage": True}) as stream:
        joined = stream.get_final_completion()
    assert whole.choices[0].token_ids == drawn
    for reply in (whole, joined):
        (choice,) = reply.choices
        assert (choice.message.role, choice.message.content) == ("assistant", first)
        assert choice.finish_reason == "stop"
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(ids), len(drawn))


def test_sample_gives_text_for_text_and_ids_for_ids(model):
    def continued(text):
        ids = model.tokenizer.encode(text)
        return model.decode(ids + model.greedy(ids, 20)) + "\n"

    def run(*words):
        return sample(model.folder, *words, "--max-tokens=20")

    assert run("The layout") == (continued("The layout"), "")
    assert run("20", "--format=text") == (continued("20"), "")
    ids = " ".join(map(str, [20, *model.greedy([20], 20)])) + "\n"
    assert run("[20]") == run("20", "--format=ids") == (ids, "")
    printed, warning = run("20")
    assert printed == ids and "--format text" in warning


def test_any_tokens_are_detokenized_as_tokenizers_decodes_them(model, serve):
    server = serve(model.folder)
    draws = random.Random(0)
    pieces = [[token] for token in range(ROWS)] + [model.tokenizer.encode("é語😀")] * 50
    prompts = [[t for piece in draws.choices(pieces, k=8) for t in piece] for _ in range(800)]
    choices = server.complete(prompts, max_tokens=0, echo=True)["choices"]
    assert [choice["text"] for choice in choices] == [model.decode(ids) for ids in prompts]

    every = [list(range(start, start + 64)) for start in range(0, ROWS, 64)]
    choices = server.complete(every, max_tokens=0, echo=True, logprobs=0)["choices"]
    assert len({name for choice in choices for name in choice["logprobs"]["tokens"]}) == ROWS
    (choice,) = server.complete(PROMPT, max_tokens=0, echo=True, logprobs=0)["choices"]
    encoded = model.tokenizer.backend_tokenizer.encode(PROMPT)
    assert (choice["text"], choice["token_ids"]) == (PROMPT, encoded.ids)
    assert choice["logprobs"]["text_offset"][-5:] == [11, 11, 12, 12, 12]
    scores = server.complete(PROMPT, max_tokens=1, temperature=0, logprobs=3)["choices"][0][
        "logprobs"
    ]
    best = model.network(torch.tensor([encoded.ids])).logits[0, -1].topk(3).indices.tolist()
    assert [scores["top_token_ids"][0][name] for name in scores["top_logprobs"][0]] == best


def test_streams_samples_and_stops(model, serve):
    completions = client_of(serve(model.folder)).completions
    fields = {"model": "any", "prompt": ["The", "a rank"], "n": 8, "seed": 1, "max_tokens": 60}

    def both_ways(**more):
        reply = completions.create(**fields, **more, logprobs=1)
        *chunks, last = completions.create(
            **fields, **more, logprobs=1, stream=True, stream_options={"include_usage": True}
        )
        assert (last.choices, last.usage) == ([], reply.usage)
        for whole in reply.choices:
            parts = [c.choices[0] for c in chunks if c.choices[0].index == whole.index]
            assert "".join(part.text for part in parts) == whole.text
            assert [t for part in parts for t in part.token_ids] == whole.token_ids
            assert [t for p in parts for t in p.logprobs.text_offset] == whole.logprobs.text_offset
            assert [p.finish_reason for p in parts if p.finish_reason] == [whole.finish_reason]
            assert len(parts) >= min(len(whole.token_ids), 32)
        return reply

    reply = both_ways()
    prompts = [model.tokenizer.encode(text) for text in fields["prompt"]]
    assert reply.usage.prompt_tokens == sum(map(len, prompts))
    texts = [choice.text for choice in reply.choices]
    assert len(set(texts)) == 16
    for choice in reply.choices:
        given, ids = fields["prompt"][choice.index // 8], prompts[choice.index // 8]
        assert given + choice.text == model.decode(ids + choice.token_ids)
    assert completions.create(**fields | {"n": 1}).choices[1].text == texts[8]

    # Of letters, since a byte's character may be spoilt by the next byte.
    spans = (text[i : i + 6] for text in texts for i in range(10, len(text) - 6, 7))
    stops = [span for span in spans if span.isascii() and span.replace(" ", "").isalpha()][:12]
    stopped = both_ways(stop=stops).choices
    for choice, text in zip(stopped, texts, strict=True):
        places = [text.index(stop) for stop in stops if stop in text]
        assert choice.text == text[: min(places, default=len(text))]
        assert choice.finish_reason == ("stop" if places else "length")
    assert {choice.finish_reason for choice in stopped} == {"stop", "length"}

    ended = completions.create(**fields, stop=prepared.SPECIAL).choices
    for choice, whole in zip(ended, reply.choices, strict=True):
        ends = [i + 1 for i, token in enumerate(whole.token_ids) if token < len(prepared.SPECIAL)]
        assert choice.token_ids == whole.token_ids[: min(ends, default=60)]
    assert "stop" in {choice.finish_reason for choice in ended}


def test_the_fields_of_a_chat(model, serve):
    server = serve(model.folder)
    chats = client_of(server).chat.completions
    parts = {"role": "user", "content": [{"type": "text", "text": QUESTION["content"]}]}
    messages = [{"role": "developer", "content": "Be brief."}, parts]
    fields = {"model": "any", "messages": messages, "temperature": 0}
    ids = model.chat_ids([messages[0], QUESTION])
    reply = chats.create(**fields, max_completion_tokens=5, n=2, logprobs=True, top_logprobs=3)
    assert [choice.token_ids for choice in reply.choices] == [model.greedy(ids, 5)] * 2
    scored = reply.choices[1].logprobs.content
    best = model.network(torch.tensor([ids])).logits[0, -1].log_softmax(0).topk(3).values
    assert [top.logprob for top in scored[0].top_logprobs] == pytest.approx(best.tolist(), abs=1e-4)
    assert [entry.bytes for entry in scored] == [entry.top_logprobs[0].bytes for entry in scored]
    filled = chats.create(**fields)
    assert (filled.usage.total_tokens, filled.choices[0].finish_reason) == (256, "length")

    tools = [{"type": "function", "function": {"name": "add"}}]
    asked = {"model": "any", "messages": [QUESTION], "tools": tools, "max_tokens": 1}
    if model.tokenizer.chat_template == WITH_TOOLS:
        expected = len(model.chat_ids([QUESTION], tools=tools))
        assert chats.create(**asked).usage.prompt_tokens == expected
    else:
        with pytest.raises(openai.BadRequestError, match="leaves out the tools"):
            chats.create(**asked)

    helpers = helpers_of(server)
    for body, field, words in [
        ({"messages": []}, "messages", "one message or more"),
        ({"messages": [{"role": "user"}]}, "messages", "message 1"),
        ({"messages": [parts | {"content": [{"type": "image_url"}]}]}, "messages", "only text"),
        ({"messages": [QUESTION] * 20}, "messages", "context is 256"),
        ({"messages": [QUESTION] * 20_000}, "messages", "far too many tokens"),
        ({"chat_template_kwargs": {"tools": []}}, "messages", "cannot set tools"),
        ({"max_tokens": 250}, "messages", "max_tokens is 250"),
        ({"top_logprobs": 1}, "top_logprobs", "needs logprobs"),
        ({"tool_choice": "required"}, "tool_choice", "cannot be forced"),
        ({"response_format": {"type": "json_object"}}, "response_format", "not supported"),
        ({"echo": True}, "echo", "not supported"),
    ]:
        request = {"messages": [QUESTION], "stream": True} | body
        status, refusal = server.ask("/v1/chat/completions", request)
        assert (status, refusal["error"]["param"]) == (400, field)
        assert words in refusal["error"]["message"]
    assert helpers_of(server) == helpers


def test_a_stream_that_is_left_frees_its_place(endless, serve):
    server = serve(endless.folder, "--batch-size=1")
    chats = client_of(server).chat.completions
    with chats.create(model="any", messages=[QUESTION], stream=True) as stream:
        assert any(chunk.choices[0].delta.content for chunk in stream)
        assert server.answer("/health")["prompts"] == 1
    assert server.complete("The")["usage"]["completion_tokens"] == 16
    wait_until(lambda: server.answer("/health")["prompts"] == 0)


def test_a_helper_that_hangs_holds_up_only_text_and_one_that_dies_is_replaced(endless, serve):
    server = serve(endless.folder)
    usual = server.complete(PROMPT, temperature=0)["choices"]
    (helper,) = helpers_of(server)
    os.kill(helper, signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        try:
            held = pool.submit(server.ask, "/v1/completions", {"prompt": PROMPT})
            wait_until(lambda: server.answer("/health")["prompts"] == 1)
            with socket.create_connection(("127.0.0.1", server.port)) as leaver:
                body = json.dumps({"prompt": PROMPT, "max_tokens": LONG // 2})
                head = f"POST /v1/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
                leaver.sendall((head + body).encode())
                wait_until(lambda: server.answer("/health")["prompts"] == 2)
            ids = endless.tokenizer.encode(PROMPT)
            assert server.complete(ids, temperature=0)["choices"] == usual
        finally:
            os.kill(helper, signal.SIGKILL)
    status, reply = held.result()
    assert (status, reply["error"]["type"]) == (500, "server_error")
    assert server.complete(PROMPT, temperature=0)["choices"] == usual
    wait_until(lambda: server.answer("/health")["prompts"] == 0)
    (helper,) = helpers_of(server)
    server.process.terminate()
    assert server.process.wait(timeout=60) == 0
    assert not Path(f"/proc/{helper}").exists()


def test_follow_keeps_its_helper_until_the_tokenizer_changes(tmp_path, start, serve):
    def train(name, template):
        prepared.save_tokenizer(tmp_path / name, template=template)
        settings = {"model.tokenizer": str(tmp_path / name), "model.vocab": ROWS, "train.steps": 2}
        settings |= {"checkpoint.every": 1, "checkpoint.keep": 2}
        return sorted(start(1, settings).finish().folder.glob("checkpoints/step-*"))

    first, other = train("first", prepared.TURNS), train("other", WITH_TOOLS)
    live = tmp_path / "live"
    (live / "checkpoints").mkdir(parents=True)
    (live / "metrics.jsonl").touch()
    server = serve(live, "--follow")

    def helpers_after(checkpoint, loads):
        for old in live.glob("checkpoints/*"):
            old.rename(tmp_path / f"old-{loads}")
        checkpoint.rename(live / "checkpoints" / checkpoint.name)
        wait_until(lambda: server.log.read_text().count("loaded") == loads)
        assert server.complete("The", max_tokens=1)["choices"]
        wait_until(lambda: len(helpers_of(server)) == 1)
        return helpers_of(server)

    assert helpers_after(first[0], 1) == helpers_after(first[1], 2) != helpers_after(other[0], 3)


def test_without_the_packages_ids_work_and_text_says_what_to_install(
    tmp_path, endless, serve, monkeypatch
):
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    bare.chmod(0o755)
    monkeypatch.setenv("BRAID_PYTHON", str(bare))
    expected = " ".join(map(str, endless.greedy([20], 3)))
    assert sample(endless.folder, "20", "--max-tokens=3")[0] == f"20 {expected}\n"
    server = serve(endless.folder)
    assert server.complete([20], max_tokens=3, temperature=0)["choices"][0]["text"] == expected
    for message in (
        server.log.read_text(),
        server.ask("/v1/completions", {"prompt": "The"})[1]["error"]["message"],
        server.ask("/v1/chat/completions", {"messages": [QUESTION]})[1]["error"]["message"],
        braid("sample", endless.folder, "--prompt=The", status=2).stderr,
        chat(endless.folder, "Hello", status=2)[1],
    ):
        assert message.count("pip install") == 1


def test_chat_says_when_it_cannot_answer(tmp_path):
    model = Model(tmp_path / "model", context=40)
    answers, warnings = chat(model.folder, "Hello\nAgain\n", "--temperature=0", status=2)
    ids = model.chat_ids([{"role": "user", "content": "Hello"}])
    assert answers == model.decode(model.greedy(ids, 40 - len(ids))) + "\n"
    assert "is cut: the model's context of 40 tokens" in warnings and "no room" in warnings
    (model.folder / "chat_template.jinja").unlink()
    assert "no chat template" in chat(model.folder, "", status=2)[1]


def test_at_a_terminal_ctrl_c_stops_an_answer_and_ctrl_d_leaves(endless, terminal):
    command = [*terminal.prefix, BIN / "braid", "chat", endless.folder, "--device=cpu", "--top-k=0"]
    with subprocess.Popen(command) as process:
        try:
            for _ in range(2):
                wait_until(lambda: terminal.read().endswith("\n> "))
                terminal.taken = b""
                terminal.type(b"Hello\n")
                wait_until(lambda: "\\u001b" in terminal.read(4096))
                assert "\x1b" not in terminal.read(4096)
                terminal.type(b"\x03")
                time.sleep(0.2)  # so that the next is not debounced
            wait_until(lambda: terminal.read().endswith("\n> "))
            terminal.type(b"\x04")
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()


def test_a_template_gets_its_variables_and_may_drop_no_message(tmp_path, serve):
    template = (
        "{{ greeting }}{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}"
    )
    random_models.random_model("llama", vocab_size=400).save_pretrained(tmp_path / "model")
    tokenizer = prepared.save_tokenizer(tmp_path / "model", template=template)
    body = {"messages": [QUESTION], "max_tokens": 1, "chat_template_kwargs": {"greeting": "Ahoy. "}}
    usage = serve(tmp_path / "model").answer("/v1/chat/completions", body)["usage"]
    assert usage["prompt_tokens"] == len(tokenizer.encode("Ahoy. " + QUESTION["content"]))
    refused = braid("chat", tmp_path / "model", "--system=Be brief", given="Hi\n", status=2)
    assert "leaves out its system message" in refused.stderr
