"""`braid serve` on a run, as its clients and its operator meet it."""

import json
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import SMALL, braid

openai = pytest.importorskip("openai")

CONTEXT = 16
LONG = 1_000_000  # tokens, which take longer than any test


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "run"
    settings = {**SMALL, "train.steps": 60, "checkpoint.keep_every": 20, "output": folder}
    settings |= {
        "model.positions": LONG,
        "model.head_dim": 8,
        "data.train": "tests/fixtures/prose.txt",
    }
    braid("train", "configs/tiny.json", *(f"{key}={value}" for key, value in settings.items()))
    return folder


def checkpoint(run, step):
    return run / f"checkpoints/step-{step:08}"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def begin_endless_request(server):
    """It runs until the socket is closed."""
    before = server.answer("/health")["prompts"]
    body = json.dumps({"prompt": "a", "max_tokens": LONG - 1})
    client = socket.create_connection(("127.0.0.1", server.port))
    client.sendall(
        f"POST /v1/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    wait_until(lambda: server.answer("/health")["prompts"] == before + 1)
    return client


def scores(server):
    """The step, and then a text's log-probabilities."""
    reply = server.complete("The layout", max_tokens=0, echo=True, logprobs=0)
    return [reply["step"], *reply["choices"][0]["logprobs"]["token_logprobs"][1:]]


def near(numbers):
    return pytest.approx(numbers, abs=1e-5)


def test_the_openai_client(run, serve):
    server = serve(run)
    client = openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0)
    (model,) = client.models.list()
    assert (model.id, model.step, model.takes_text) == (str(run), 60, True)

    def create(prompt, **fields):
        reply = client.completions.create(model=model.id, prompt=prompt, **fields)
        assert (reply.object, reply.model, reply.step) == ("text_completion", model.id, 60)
        return reply

    greedy = create("The ", temperature=0, n=1, presence_penalty=0.0, stream=False, user="a test")
    sampled = braid("sample", run, "--prompt", "The ", "--temperature=0", "--max-tokens=16").stdout
    assert "The " + greedy.choices[0].text + "\n" == sampled
    assert (greedy.usage.prompt_tokens, greedy.usage.total_tokens) == (4, 20)
    assert (greedy.choices[0].finish_reason, greedy.choices[0].logprobs) == ("length", None)

    fields = {"seed": -3, "max_tokens": 40, "temperature": 0.5}
    text = create("The ", **fields).choices[0].text
    assert create("The ", **fields | {"seed": -3.0}).choices[0].text == text
    assert create("The ", **fields | {"seed": 4}).choices[0].text != text
    for prompts in (["a", "The "], [[97], list(b"The ")]):
        many = create(prompts, **fields).choices
        assert ([choice.index for choice in many], many[1].text) == ([0, 1], text)
    stopped = create("The ", stop=["never", text[9:12]], **fields).choices[0]
    assert (stopped.text, stopped.finish_reason) == (text[: text.index(text[9:12])], "stop")

    echoed = create('é語"\n', max_tokens=0, echo=True, logprobs=2).choices[0]
    assert echoed.text == 'é語"\n'
    assert echoed.logprobs.tokens[1:] == [
        *(f"bytes:\\x{byte:x}" for byte in "é語".encode()[1:]),
        '"',
        "\n",
    ]
    assert echoed.logprobs.text_offset == [0, 0, 1, 1, 1, 2, 3]

    with pytest.raises(openai.BadRequestError) as refusal:
        create("The ", suffix="end")
    assert (refusal.value.param, refusal.value.type) == ("suffix", "invalid_request_error")
    with pytest.raises(openai.BadRequestError, match="no chat template"):
        client.chat.completions.create(model=model.id, messages=[{"role": "user", "content": "?"}])
    with pytest.raises(openai.NotFoundError, match="POST /v1/completions"):
        client.embeddings.create(model=model.id, input="The ")


MISTAKES = [
    ({"prompt": "x" * (CONTEXT + 1)}, "prompt", "17 tokens, but the model's context is 16"),
    (
        {"prompt": ["x", "x" * 9], "max_tokens": 8},
        "prompt",
        "prompt[1] has 9 tokens and max_tokens",
    ),
    ({"prompt": [1, 256]}, "prompt", "has 256, and the model's token ids are from 0 to 255"),
    ({"prompt": [[1], [-1]]}, "prompt", "prompt[1] has -1"),
    ({"prompt": [1, 2**64 - 1]}, "prompt", "token ids"),
    ({"prompt": [1.5]}, "prompt", "has 1.5"),
    ({"prompt": [1, "a"]}, "prompt", 'has "a"'),
    ({"prompt": []}, "prompt", "is empty"),
    ({"prompt": None}, "prompt", "is missing"),
    ({"prompt": ["x"] * 2000}, "prompt", "holds 1056 at once"),
    ({"max_tokens": -1}, "max_tokens", "whole number"),
    ({"max_tokens": 1.5}, "max_tokens", "whole number"),
    ({"temperature": "hot"}, "temperature", '"hot"'),
    ({"top_p": 2}, "top_p", "from 0 to 1"),
    ({"seed": 0.5}, "seed", "whole number"),
    ({"echo": 1}, "echo", "true or false"),
    ({"logprobs": True}, "logprobs", "from 0 to 20"),
    ({"stop": [256]}, "stop", "token ids"),
    ({"stop": ["x"] * 65}, "stop", "the most is 64"),
    ({"n": 0}, "n", "from 1 to 128"),
    ({"prompt": ["x"] * 11, "n": 100}, "n", "1100 samples"),
    ({"best_of": 2}, "best_of", "not supported"),
    ({"stream": "yes"}, "stream", "true or false"),
    ({"stream_options": True}, "stream_options", "include_usage"),
    ({"logit_bias": {"1": 5}}, "logit_bias", "not supported"),
    ({"max_token": 5}, "max_token", "max_tokens"),
    (b'{"prompt": "x", "prompt": "y"}', None, "given twice"),
    (b'{"prompt": "\xff"}', None, "UTF-8"),
    (b"[" * 100_000, None, "nested"),
    (b"[]", None, "object"),
    (b"", None, "JSON"),
]


def test_mistakes_get_a_4xx_and_the_others_never_notice(run, serve):
    server = serve(run, f"--context={CONTEXT}")
    usual = scores(server)
    with ThreadPoolExecutor(4) as pool:
        for body, field, words in MISTAKES:
            bystander = pool.submit(scores, server)
            request = body if isinstance(body, bytes) else {"prompt": "x", **body}
            status, reply = server.ask("/v1/completions", request)
            assert (status, reply["error"]["param"]) == (400, field), body
            assert words in reply["error"]["message"]
            assert bystander.result() == near(usual)
    for path, body, expected in [
        ("/v1/completions", b" " * (50 << 20), 413),
        ("/v1/saliency", {"prompt": "x"}, 400),
        ("/v1/saliency", {"prompt": "xy", "echo": True}, 400),
        ("/v1/completions", None, 405),
    ]:
        status, reply = server.ask(path, body)
        assert (status, set(reply["error"])) == (expected, {"message", "type", "param", "code"})
    assert server.complete("x" * 10)["usage"]["total_tokens"] == CONTEXT
    assert server.ask("/v1/completions", b'\xef\xbb\xbf{"prompt": "x",\r\n"n": null}')[0] == 200


def test_a_full_queue_refuses_and_a_client_that_leaves_makes_room(run, serve):
    server = serve(run, "--batch-size=2", "--queue=1")
    usual = scores(server)
    status, reply = server.ask(
        "/v1/completions", {"prompt": ["x"] * 3, "max_tokens": LONG - 1, "logprobs": 1}
    )
    assert (status, reply["error"]["param"]) == (400, "logprobs")
    with begin_endless_request(server), ThreadPoolExecutor(1) as pool:
        assert scores(server) == near(usual), "it does not wait for the long one's end"
        with begin_endless_request(server):
            queued = pool.submit(scores, server)
            wait_until(lambda: server.answer("/health")["prompts"] == 3)
            status, reply = server.ask("/v1/completions", {"prompt": "x"})
            assert (status, reply["error"]["code"]) == (429, "queue_full")
            assert not queued.done()
        assert queued.result() == near(usual)
    wait_until(lambda: server.answer("/health")["prompts"] == 0)


def test_follow_moves_between_batches_and_skips_damage(run, serve, tmp_path):
    expected = {step: scores(serve(checkpoint(run, step))) for step in (20, 40, 60)}
    assert expected[20][1:] != near(expected[40][1:])
    live = tmp_path / "live"
    (live / "checkpoints").mkdir(parents=True)
    (live / "metrics.jsonl").touch()
    server = serve(live, "--follow", "--batch-size=2", "--max-wait-ms=0")
    assert server.ask("/health")[0] == server.ask("/v1/completions", {"prompt": "x"})[0] == 503

    def publish(step, cut=None):
        shutil.copytree(checkpoint(run, step), live / "partial")
        if cut:
            (live / "partial" / cut).write_bytes(b"")
        (live / "partial").rename(checkpoint(live, step))

    def moves_to(step):
        wait_until(lambda: server.ask("/health")[1].get("step") == step)

    def assert_serves(step):
        moves_to(step)
        assert scores(server) == near(expected[step])

    publish(20)
    assert_serves(20)
    with (
        ThreadPoolExecutor(1) as pool,
        begin_endless_request(server),
        begin_endless_request(server),
    ):
        queued = pool.submit(scores, server)
        wait_until(lambda: server.answer("/health")["prompts"] == 3)
        publish(40)
        shutil.rmtree(checkpoint(live, 20))
        moves_to(40)
    assert queued.result() == near(expected[20])
    assert_serves(40)

    shard = next(checkpoint(run, 60).glob("*.safetensors"))
    publish(60, cut=shard.name)
    wait_until(lambda: "passing over" in server.log.read_text())
    assert_serves(40)
    shutil.copy(shard, checkpoint(live, 60))
    assert_serves(60)
    (checkpoint(live, 60) / "passed-over.txt").touch()  # as a job that rolls back does
    assert_serves(40)
    assert server.log.read_text().count("passing over") == 1


def test_follow_keeps_up_with_a_live_job(start, serve):
    job = start(2, {"checkpoint.every": 25, "checkpoint.keep": 2}).wait_for_training()
    server = serve(job.folder, "--follow")
    wait_until(lambda: server.ask("/health")[0] == 200)
    steps = []
    wait_until(lambda: steps.append(server.complete("The")["step"]) or len(set(steps)) == 3)
    assert steps == sorted(steps)
    job.ask("/stop", "POST")
    last = job.finish().events("step")[-1]["step"]
    wait_until(lambda: server.complete("The")["step"] == last)


def test_it_is_guarded_as_the_monitor_is(run, serve):
    server = serve(run, BRAID_TOKEN="all", BRAID_READ_TOKEN="look")
    body = {"prompt": "x"}
    assert server.ask("/v1/completions", body, Origin="http://other.example")[0] == 403
    for token, reading, working in [("none", 401, 401), ("look", 200, 403), ("all", 200, 200)]:
        headers = {"Host": "node7", "Authorization": f"Bearer {token}"}
        assert server.ask("/v1/models", **headers)[0] == reading
        status, reply = server.ask("/v1/completions", body, **headers)
        assert (status, "error" in reply) == (working, working != 200)


def test_sigterm_lets_the_requests_at_hand_finish(run, serve):
    server = serve(run, "--batch-size=1")
    with ThreadPoolExecutor(1) as pool, begin_endless_request(server):
        queued = pool.submit(server.complete, "x")
        wait_until(lambda: server.answer("/health")["prompts"] == 2)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "stopping" in server.log.read_text())
    assert queued.result()["usage"]["completion_tokens"] == 16
    assert server.process.wait(timeout=60) == 0


def test_mistakes_in_the_command(run, serve, tmp_path, monkeypatch):
    monkeypatch.delenv("BRAID_TOKEN", raising=False)
    for words, message in [
        ([run, f"--port={serve(run).port}"], "is taken"),
        ([run, "--port=0", "--host=0.0.0.0"], "BRAID_TOKEN"),
        ([run, "--port=0", "--batch_size=0"], "--batch-size"),
        (["--follow", checkpoint(run, 20), "--port=0"], "one checkpoint"),
        ([tmp_path / "nothing", "--follow", "--port=0"], "is not a folder"),
    ]:
        assert message in braid("serve", *words, status=2).stderr
