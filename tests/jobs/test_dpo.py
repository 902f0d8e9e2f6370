"""DPO through the real programs, against its formula over transformers and against TRL."""

import json
import math
import re

import pytest
from conftest import ROOT, braid

adapters = pytest.importorskip("adapters")
oracle = pytest.importorskip("oracle")
preferences = pytest.importorskip("preferences")
prepared = pytest.importorskip("prepared")
tuning = pytest.importorskip("tuning")
METRICS, numbers_of = preferences.METRICS, preferences.numbers_of
settings_for, tokenized = preferences.settings_for, preferences.tokenized

PAIRS = preferences.text_pairs(10) + preferences.chat_pairs(6)
HELD_OUT = preferences.text_pairs(7, seed=1)
NO_BALANCING = {"model.balance_loss": 0}

# The family; the ranks; the layout; and the loss's options.
CASES = {
    "one process": ("llama", 1, {}, {}),
    "context and tensor": (
        "qwen3",
        4,
        {"parallel": {"context": 2, "tensor": 2, "sequence": True}},
        {"beta": 0.3, "label_smoothing": 0.1, "sft_weight": 0.5, "z_loss": 0.01},
    ),
    "pipeline and data": (
        "gemma2",
        4,
        {"parallel.pipeline": 2, "train.micro_batch": 1},
        {"loss_type": "ipo", "sft_weight": 0.5},
    ),
    "experts in a hybrid": (
        "qwen3_5_moe_text",
        2,
        {"parallel.expert": 2} | NO_BALANCING,
        {"loss_type": "robust", "label_smoothing": 0.2},
    ),
    "islands": ("gpt2", 2, {"islands": {"count": 2, "start_step": 100}}, {}),
}


def keys_of(options):
    return {f"train.{'' if key == 'z_loss' else 'dpo_'}{key}": options[key] for key in options}


@pytest.mark.parametrize("case", CASES)
def test_training_and_validation_follow_the_formula(start, tmp_path, case):
    family, ranks, layout, options = CASES[case]
    folder = preferences.save_model(tmp_path / "model", family)
    held_out = prepared.write_records(tmp_path / "held-out.jsonl", HELD_OUT)
    settings = settings_for(folder, PAIRS, tmp_path) | layout | keys_of(options)
    job = start(ranks, settings | {"data.validation": str(held_out), "train.eval_batches": 2})

    model = oracle.reopen(folder)
    expected = list(preferences.train_with_torch(model, tokenized(folder, PAIRS), **options))
    assert numbers_of(job.finish().events("step")) == expected
    options = {key: value for key, value in options.items() if key != "z_loss"}
    pairs = tokenized(folder, HELD_OUT)
    assert preferences.last_evaluation(job) == preferences.evaluation(
        model, oracle.reopen(folder), pairs, **options
    )
    assert job.events("eval")[-1]["pairs"] == len(HELD_OUT)
    read = sum(len(ids) - 1 for both, _ in tokenized(folder, PAIRS) for ids in both)
    assert job.events("step")[-1]["tokens_seen"] == read


def test_the_first_loss_is_ln_2_even_in_bf16_and_with_a_models_own_dropout(start, tmp_path):
    folder = preferences.save_model(tmp_path / "model", "gpt2", resid_pdrop=0.1, embd_pdrop=0.1)
    settings = settings_for(folder, PAIRS, tmp_path) | {"train.precision": "bf16"}
    first = start(2, settings | {"data.shuffle": True}).finish().events("step")[0]
    assert first["loss"] == pytest.approx(math.log(2), abs=1e-7)
    assert first["rewards/margins"] == first["rewards/accuracies"] == 0


def test_answers_of_more_tokens_than_a_chunk_of_logits(start, tmp_path):
    folder = preferences.save_model(tmp_path / "model", max_position_embeddings=1024)
    records = [p | {"chosen": prepared.TEXT[n * 600 :][:1200]} for n, p in enumerate(PAIRS[:4])]
    pairs = tokenized(folder, records)
    assert sum(len(ids) - first for both, first in pairs for ids in both) > 2048
    settings = {"data.sequence_length": 1024, "train.micro_batch": 4, "train.steps": 2}
    settings |= {"train.dpo_beta": 0.01}
    job = start(1, settings_for(folder, records, tmp_path) | settings)
    expected = preferences.train_with_torch(oracle.reopen(folder), pairs, steps=2, beta=0.01)
    assert numbers_of(job.finish().events("step")) == list(expected)


def test_an_adapter_that_is_trained_on_is_part_of_the_reference(start, tmp_path):
    folder = preferences.save_model(tmp_path / "model")
    model = adapters.random_adapter(folder)
    model.save_pretrained(tmp_path / "adapter")
    settings = settings_for(folder, PAIRS, tmp_path) | {"lora.from": str(tmp_path / "adapter")}
    start(2, settings | {"parallel.tensor": 2, "train.steps": 2}, name="run").finish()
    job = start(1, settings, name="run")
    expected = list(preferences.train_with_torch(model, tokenized(folder, PAIRS)))
    assert numbers_of(job.finish().events("step")) == expected


def trl_steps(folder, records, output, **options):
    datasets, trl = pytest.importorskip("datasets"), pytest.importorskip("trl")
    arguments = trl.DPOConfig(
        output,
        use_cpu=True,
        bf16=False,
        report_to=[],
        save_strategy="no",
        logging_steps=1,
        max_steps=preferences.STEPS,
        per_device_train_batch_size=preferences.BATCH,
        train_sampling_strategy="sequential",
        learning_rate=1e-3,
        lr_scheduler_type="constant",
        adam_beta2=0.95,
        adam_epsilon=1e-3,
        **options,
    )
    trainer = trl.DPOTrainer(
        str(folder), args=arguments, train_dataset=datasets.Dataset.from_list(records)
    )
    trainer.train()
    return [preferences.near(numbers) for numbers in numbers_of(trainer.state.log_history[:-1])]


def implicit(records):
    return [{key: r["prompt"] + r[key] for key in ("chosen", "rejected")} for r in records]


@pytest.mark.parametrize(
    ("records", "theirs", "ours"),
    [
        (preferences.text_pairs(16), {}, {}),
        (implicit(preferences.text_pairs(16)), {"loss_type": ["ipo"]}, {"loss_type": "ipo"}),
        (
            implicit(preferences.chat_pairs(16)),
            {"loss_type": ["robust", "sft"], "loss_weights": [1, 0.5], "label_smoothing": 0.1},
            {"loss_type": "robust", "sft_weight": 0.5, "label_smoothing": 0.1},
        ),
    ],
    ids=["text", "implicit text", "implicit chats"],
)
def test_it_trains_as_trl_does(start, tmp_path, records, theirs, ours):
    folder = preferences.save_model(tmp_path / "model")
    job = start(1, settings_for(folder, records, tmp_path) | keys_of(ours))
    expected = trl_steps(folder, records, tmp_path / "trl", **theirs)
    assert numbers_of(job.finish().events("step")) == expected


def test_the_metrics_reach_the_console_tensorboard_and_the_monitor(start, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    folder = preferences.save_model(tmp_path / "model")
    settings = {"train.steps": 1_000_000, "train.eval_every": 3, "data.split": "75,25"}
    job = start(1, settings_for(folder, PAIRS, tmp_path) | settings)
    job.wait_for(lambda: len(job.events("eval")) > 1)
    status, history, scraped = job.get("/status"), job.get("/history"), job.ask("/metrics")
    job.ask("/stop", "POST")
    job.finish()

    assert history["metrics"] == METRICS
    assert "braid_eval_reward_accuracy_ratio" in scraped
    board = events.EventAccumulator(str(job.folder / "tensorboard")).Reload()
    step, evaluation = job.events("step")[1], job.events("eval")[1]
    for name in METRICS:
        assert {name, f"eval_{name}"} <= status.keys()
        assert history["eval"][name]["mean"][1] == evaluation[name]
        assert board.Scalars(name)[1].value == pytest.approx(step[name])
        assert board.Scalars(f"eval/{name}")[1].value == pytest.approx(evaluation[name])
        for record in (step, evaluation):
            assert f"{name} {record[name]:.3f}" in job.output()
    assert "perplexity" not in job.output() + braid("status", job.folder).stdout


def test_verify_plan_and_bench_take_pairs(tmp_path):
    folder = preferences.save_model(tmp_path / "model")
    settings = settings_for(folder, PAIRS, tmp_path) | {"data.cache": str(tmp_path / "cache")}
    words = ["configs/tiny.json", *(f"{key}={json.dumps(settings[key])}" for key in settings)]
    words.append("train.device=cpu")
    assert "agrees" in braid("verify", *words, "parallel.context=2", ranks=2).stdout
    assert "4 pairs of up to 2 x 64 tokens" in braid("plan", *words, "--gpus=2").stdout
    assert "tokens_per_s" in braid("bench", *words, "--only=step", "--seconds=0.1", "--json").stdout


def test_the_manuals_recipe_turns_a_base_model_into_one_that_prefers(tmp_path):
    base = tuning.save_base(tmp_path / "base")
    # The chats teach the rejected answer twice as often as the chosen one.
    asked = {question: (answer, "No idea.") for question, answer in tuning.ANSWERS.items()}
    chats = [prepared.chat(q, a) for q, (good, bad) in asked.items() for a in (good, bad, bad)]
    pairs = [
        {
            key: prepared.chat(q, a)["messages"]
            for key, a in zip(("chosen", "rejected"), both, strict=True)
        }
        for q, both in asked.items()
    ]
    places = {
        "HuggingFaceTB/SmolLM2-135M": base,
        "chats.jsonl": prepared.write_records(tmp_path / "chats.jsonl", chats * 40),
        "pairs.jsonl": prepared.write_records(tmp_path / "pairs.jsonl", pairs * 40),
        "runs/": f"{tmp_path}/runs/",
        "models/": f"{tmp_path}/models/",
    }
    small = ["data.sequence_length=64", "monitor.port=0", f"data.cache={tmp_path}/cache"]
    tunings = [
        ["data.chat_template=chatml", "optimizer.lr=1e-2", "train.epochs=null", "train.steps=150"],
        ["optimizer.lr=1e-3", "train.global_batch=8", "train.dpo_sft_weight=0.5"],
    ]
    recipe = (ROOT / "docs/preference-tuning.md").read_text().split("```sh\n")[1].split("```")[0]
    for line in recipe.replace("\\\n", "").splitlines():
        line = re.sub("|".join(map(re.escape, places)), lambda m: str(places[m[0]]), line)
        launcher, _, command = line.split("#")[0].rpartition("braid ")
        words = command.split()
        if words[0] == "train":
            words += small + tunings.pop(0)
        braid(*words, ranks=2 if launcher else 1)

    assert not tunings
    for name, which in (("chat", 1), ("preferred", 0)):
        for question, answers in asked.items():
            words = ["chat", tmp_path / "models" / name, "--temperature=0", "--device=cpu"]
            assert answers[which] in braid(*words, given=question + "\n").stdout
