"""What `braid serve` computes, with transformers as the oracle."""

import math
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

random_models = pytest.importorskip("random_models")
scores = pytest.importorskip("scores")
torch = pytest.importorskip("torch")

torch.set_num_threads(1)

CONTEXT = 600  # over two prefill chunks
LENGTHS = [1, 2, 3, 17, 40, 64, 255, 256, 257, 300, 590]


def saved_model(folder, family):
    positions = "n_positions" if family == "gpt2" else "max_position_embeddings"
    changes = {positions: CONTEXT} | ({"resid_pdrop": 0.3} if family == "gpt2" else {})
    model = random_models.random_model(family, **changes)
    model.save_pretrained(folder)
    return model


def random_prompts(lengths):
    draws = random.Random(0)
    return [draws.choices(range(259), k=length) for length in lengths]


def assert_scored_like(model, prompt, choice, fields):
    tokens = choice["token_ids"] if fields["echo"] else prompt + choice["token_ids"]
    assert tokens[: len(prompt)] == prompt
    assert len(tokens) == len(prompt) + fields["max_tokens"]
    expected = scores.logprobs_of(model, tokens)
    own, listed = (choice["logprobs"][key] for key in ("token_logprobs", "top_logprobs"))
    places = range(len(tokens) - len(choice["token_ids"]), len(tokens))
    for place, logprob, top in zip(places, own, listed, strict=True):
        if place == 0:
            assert logprob is top is None
            continue
        row = expected[place - 1]
        assert top[str(tokens[place])] == logprob
        assert top == pytest.approx({name: row[int(name)].item() for name in top}, abs=1e-4)
        best = sorted(top.values(), reverse=True)[: fields["logprobs"]]
        assert best == pytest.approx(row.topk(fields["logprobs"]).values.tolist(), abs=1e-4)
        assert len(top) <= fields["logprobs"] + 1
        if fields["temperature"] == 0 and place >= len(prompt):
            assert logprob == pytest.approx(row.max().item(), abs=1e-4)


def assert_explained_like(model, prompt, entry):
    logprob, effects = scores.saliency_of(model, prompt)
    assert entry["token_ids"] == prompt
    assert entry["logprob"] == pytest.approx(logprob, abs=1e-4)
    assert (torch.tensor(entry["saliency"]) - effects).norm() <= 1e-4 * effects.norm()


@pytest.mark.parametrize("family", random_models.FAMILIES)
def test_concurrent_requests_of_unequal_length_each_get_their_own(tmp_path, serve, family):
    model = saved_model(tmp_path / "model", family)
    server = serve(tmp_path / "model", "--batch-size=8", "--max-wait-ms=30")
    draws = random.Random(1)
    requests = [
        (
            prompt,
            {
                "max_tokens": draws.choice([0, 1, 4, 10]),
                "temperature": draws.choice([0, 0.7]),
                "top_p": draws.choice([0.8, 1]),
                "logprobs": draws.choice([0, 1, 3]),
                "echo": echo,
                "seed": 5,
            },
        )
        for prompt in random_prompts(LENGTHS)
        for echo in (False, True)
    ]
    draws.shuffle(requests)
    explained = random_prompts([2, 9, 300])

    def complete(request):
        return server.complete(request[0], **request[1])["choices"][0]

    with ThreadPoolExecutor(len(requests) + 1) as pool:
        choices = pool.map(complete, requests)
        saliencies = pool.submit(server.answer, "/v1/saliency", {"prompt": explained})
    for request, choice in zip(requests, choices, strict=True):
        assert_scored_like(model, request[0], choice, request[1])
        assert complete(request)["token_ids"] == choice["token_ids"], "alone, the seed's sample"
    for prompt, entry in zip(explained, saliencies.result()["data"], strict=True):
        assert_explained_like(model, prompt, entry)


def test_samples_follow_temperature_and_top_p(tmp_path, serve):
    model = saved_model(tmp_path / "model", "qwen3")
    server = serve(tmp_path / "model")
    prompt, count, fields = [1, 2, 3], 1000, {"max_tokens": 1, "temperature": 0.3, "top_p": 0.5}
    odds, tokens = (scores.logprobs_of(model, prompt)[-1] / 0.3).softmax(-1).sort(descending=True)
    kept = odds.cumsum(0) - odds < 0.5
    shares = dict(zip(tokens[kept].tolist(), (odds[kept] / odds[kept].sum()).tolist(), strict=True))
    assert len(shares) > 2
    drawn = Counter(
        server.complete(prompt, seed=seed, **fields)["choices"][0]["token_ids"][0]
        for seed in range(count)
    )
    assert set(drawn) == set(shares)
    for token, share in shares.items():
        assert abs(drawn[token] - count * share) < 4 * math.sqrt(count * share)
    unseeded = server.complete([prompt] * 4, max_tokens=20)["choices"]
    assert len({choice["text"] for choice in unseeded}) == 4


def test_bf16_is_as_near_to_fp32_as_that_of_transformers(tmp_path, serve):
    model = saved_model(tmp_path / "model", "llama")
    server = serve(tmp_path / "model", "--precision=bf16")
    (prompt,) = random_prompts([300])
    scored = server.complete(prompt, max_tokens=0, echo=True, logprobs=0)["choices"][0]["logprobs"]
    effects = server.answer("/v1/saliency", {"prompt": prompt})["data"][0]["saliency"]

    def results():
        own = scores.logprobs_of(model, prompt)[range(299), prompt[1:]]
        return [own.float(), scores.saliency_of(model, prompt)[1].float()]

    exact = results()
    model.bfloat16()
    found = [torch.tensor(scored["token_logprobs"][1:]), torch.tensor(effects)]
    for ours, theirs, true in zip(found, results(), exact, strict=True):
        assert 1e-4 * true.norm() < (ours - true).norm() < 3 * (theirs - true).norm()


def test_a_model_that_is_not_of_bytes_takes_ids_and_says_so(tmp_path, serve):
    model = saved_model(tmp_path / "model", "gpt2")
    greedy = model.generate(torch.tensor([[7]]), max_new_tokens=8, do_sample=False)[0].tolist()
    model.generation_config.update(bos_token_id=7, eos_token_id=greedy[-1])
    model.save_pretrained(tmp_path / "model")
    greedy = greedy[: greedy.index(greedy[-1], 1) + 1]
    server = serve(tmp_path / "model", "--context=20")
    (entry,) = server.answer("/v1/models")["data"]
    assert (entry["takes_text"], entry["step"], entry["context"]) == (False, None, 20)
    for fields in ({"prompt": "Hello"}, {"prompt": [1], "stop": "."}):
        status, reply = server.ask("/v1/completions", fields)
        assert status == 400
        assert "not bytes" in reply["error"]["message"]

    (choice,) = server.complete("", temperature=0, echo=True, logprobs=0)["choices"]
    assert (choice["token_ids"], choice["finish_reason"]) == (greedy, "stop")
    assert choice["logprobs"]["tokens"] == [str(id) for id in greedy]
    assert choice["text"].split() == choice["logprobs"]["tokens"][:-1]
    (choice,) = server.complete([7], temperature=0, stop=[[1, 2], greedy[1]])["choices"]
    assert (choice["text"], choice["token_ids"]) == ("", greedy[1:2])


def test_a_prompt_whose_numbers_are_not_finite_fails_alone(tmp_path, serve):
    model = saved_model(tmp_path / "model", "qwen3")
    with torch.no_grad():
        model.get_input_embeddings().weight[13] = math.nan
    model.save_pretrained(tmp_path / "model")
    server = serve(tmp_path / "model", "--batch-size=3", "--max-wait-ms=60000")
    fields = {"max_tokens": 3, "temperature": 0, "logprobs": 1, "echo": True}
    with ThreadPoolExecutor(3) as pool:
        sound = pool.submit(server.complete, [1, 2], **fields)
        failed = [
            pool.submit(server.ask, path, {"prompt": [1, 13, 2]})
            for path in ("/v1/completions", "/v1/saliency")
        ]
    assert_scored_like(model, [1, 2], sound.result()["choices"][0], fields)
    for status, reply in (future.result() for future in failed):
        assert (status, reply["error"]["type"]) == (500, "server_error")
        assert "not finite" in reply["error"]["message"]
    (event,) = serve(tmp_path / "model").stream([1, 13, 2])
    assert "not finite" in event["error"]["message"]
