#!/usr/bin/env python3
"""Times DPO on the CPU in Braid and in TRL, on the same pairs, and prints a JSON line for each.

The pairs are cut from TEXT. The chosen answer goes on from its prompt, and the rejected one is
another passage, in which a few neighbouring words are swapped. The time is that of a step and its
share of the reference's pass. The first step, in which TRL may compile, is left out, as are loading,
tokenizing, evaluating and saving.

scripts/benchmark_dpo.py HuggingFaceTB/SmolLM2-135M shakespeare.txt --precompute
"""

import argparse
import importlib
import json
import math
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmark_transformers import run_for_peak_gib
from launched_job import BIN, Record, read_events

GLOBAL_BATCH, MAX_LENGTH, LEARNING_RATE = 8, 1024, 5e-6
PROMPT_WORDS, ANSWER_WORDS = (15, 120), (15, 120)
SWAPPED_SHARE = 0.05


def draw_pair(words: list[str], draw: random.Random) -> dict[str, str]:
    """Lengths are log-uniform."""

    def passage(start: int, bounds: tuple[int, int]) -> list[str]:
        return words[start:][: round(math.exp(draw.uniform(*map(math.log, bounds))))]

    start, elsewhere = (draw.randrange(len(words) - 300) for _ in range(2))
    prompt = passage(start, PROMPT_WORDS)
    chosen, rejected = passage(start + len(prompt), ANSWER_WORDS), passage(elsewhere, ANSWER_WORDS)
    for i in draw.sample(range(len(rejected) - 1), math.ceil(SWAPPED_SHARE * len(rejected))):
        rejected[i : i + 2] = rejected[i + 1], rejected[i]
    answers = {"chosen": " " + " ".join(chosen), "rejected": " " + " ".join(rejected)}
    return {"prompt": " ".join(prompt), **answers}


def write_pairs(options: argparse.Namespace, folder: Path) -> None:
    words, draw = options.text.read_text().split(" "), random.Random(0)
    cut = len(words) * 4 // 5
    for name, own, count in (
        ("train", words[:cut], options.steps * GLOBAL_BATCH),
        ("held-out", words[cut:], options.held_out),
    ):
        lines = (json.dumps(draw_pair(own, draw)) + "\n" for _ in range(count))
        (folder / f"{name}.jsonl").write_text("".join(lines))


def result(reference_s: float, steps: list[Record], evaluation: Record) -> Record:
    seconds = reference_s / len(steps) + statistics.mean(step["step_s"] for step in steps[1:])
    return {
        "pairs_per_s": round(GLOBAL_BATCH / seconds, 3),
        "last_loss": round(steps[-1]["loss"], 5),
        "held_out": {key: round(evaluation[key], 5) for key in ("loss", "rewards/accuracies")},
    }


def measure_braid(options: argparse.Namespace, folder: Path) -> Record:
    config = {
        "output": str(folder / "run"),
        "model": {"pretrained": options.model},
        "lora": {"rank": options.rank},
        "data": {
            "train": str(folder / "train.jsonl"),
            "split": "100,0",
            "shuffle": False,
            "sequence_length": MAX_LENGTH,
            "cache": str(folder / "cache"),
        },
        "train": {
            "loss": "dpo",
            "steps": options.steps,
            "global_batch": GLOBAL_BATCH,
            "micro_batch": options.micro_batch,
            "device": "cpu",
            "precision": options.precision,
        },
        "optimizer": {
            "lr": LEARNING_RATE,
            "schedule": "constant",
            "warmup_steps": 0,
            "weight_decay": 0,
        },
    }
    (folder / "config.json").write_text(json.dumps(config))
    command = [str(BIN / "braid"), "train", str(folder / "config.json")]
    peak = run_for_peak_gib(command)
    steps = read_events(folder / "run", "step")
    reference_s = sum(e["seconds"] for e in read_events(folder / "run", "reference"))
    # One more job, which takes no step, so that the held-out pairs are not in the time.
    held_out = f"data.validation={folder / 'held-out.jsonl'}"
    printed = subprocess.check_output(
        [command[0], "eval", str(folder / "run"), held_out], text=True
    )
    numbers = dict(re.findall(r"(loss|rewards/accuracies) (\S+)", printed))
    evaluation = {key: float(value) for key, value in numbers.items()}
    return {"trainer": "braid", "peak_gib": peak, **result(reference_s, steps, evaluation)}


def trl_arguments(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    return {
        "output_dir": str(folder / "trl"),
        "use_cpu": True,
        "bf16": options.precision == "bf16",
        "report_to": [],
        "save_strategy": "no",
        "logging_steps": 1,
        "max_steps": options.steps,
        "max_length": MAX_LENGTH,
        "per_device_train_batch_size": options.micro_batch,
        "per_device_eval_batch_size": options.micro_batch,
        "gradient_accumulation_steps": GLOBAL_BATCH // options.micro_batch,
        "train_sampling_strategy": "sequential",
        "learning_rate": LEARNING_RATE,
        "lr_scheduler_type": "constant",
        "adam_beta2": 0.95,
        "optim": "adamw_torch_fused",
        "pad_to_multiple_of": None,  # its default pads to 128, which a CPU only loses by
        "gradient_checkpointing": options.checkpointing,
        "precompute_ref_log_probs": options.precompute,
        "torch_compile": options.compile,
    }


def step_timer(seconds: list[float]) -> object:
    """A trainer's callback that appends each step's time to `seconds`."""
    timer = importlib.import_module("transformers").TrainerCallback()
    timer.on_step_begin = lambda *_, **__: seconds.append(-time.perf_counter())
    timer.on_step_end = lambda *_, **__: seconds.append(seconds.pop() + time.perf_counter())
    return timer


def train_with_trl(options: argparse.Namespace, folder: Path) -> Record:
    datasets, peft, trl = map(importlib.import_module, ("datasets", "peft", "trl"))
    train, held_out = (
        datasets.Dataset.from_list([*map(json.loads, (folder / name).read_text().splitlines())])
        for name in ("train.jsonl", "held-out.jsonl")
    )
    lora = peft.LoraConfig(
        r=options.rank or 1, lora_alpha=options.rank, target_modules="all-linear"
    )
    precompute, reference_seconds = trl.DPOTrainer._precompute_ref_logps, {}

    def timed_precompute(trainer: object, dataset: object, name: str, batch: int) -> object:
        began = time.perf_counter()
        done = precompute(trainer, dataset, name, batch)
        reference_seconds[name] = time.perf_counter() - began
        return done

    trl.DPOTrainer._precompute_ref_logps = timed_precompute
    trainer = trl.DPOTrainer(
        options.model,
        args=trl.DPOConfig(**trl_arguments(options, folder)),
        train_dataset=train,
        eval_dataset=held_out,
        peft_config=lora if options.rank else None,
    )
    step_seconds: list[float] = []
    trainer.add_callback(step_timer(step_seconds))
    trainer.train()
    logs = trainer.state.log_history[:-1]
    steps = [{**log, "step_s": s} for log, s in zip(logs, step_seconds, strict=True)]
    evaluation = {key.removeprefix("eval_"): value for key, value in trainer.evaluate().items()}
    return result(reference_seconds.get("train", 0), steps, evaluation)


def measure_trl(folder: Path) -> Record:
    peak = run_for_peak_gib([sys.executable, __file__, *sys.argv[1:], f"--peer-folder={folder}"])
    return {"trainer": "trl", "peak_gib": peak, **json.loads((folder / "result").read_text())}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", help="a folder, or a name on the Hub")
    parser.add_argument("text", type=Path, help="some hundred kilobytes of prose")
    parser.add_argument("--steps", type=int, default=4, help="2 or more")
    parser.add_argument("--held-out", type=int, default=32, help="pairs")
    parser.add_argument("--micro-batch", type=int, default=1, help="pairs")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--rank", type=int, help="train LoRA adapters")
    parser.add_argument("--precompute", action="store_true", help="TRL runs its reference first")
    parser.add_argument("--checkpointing", action="store_true", help="TRL recomputes activations")
    parser.add_argument("--compile", action="store_true", help="give TRL torch.compile")
    parser.add_argument("--only", choices=["braid", "trl"])
    parser.add_argument("--peer-folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if folder := options.peer_folder:
        (folder / "result").write_text(json.dumps(train_with_trl(options, folder)))
        return
    with tempfile.TemporaryDirectory() as folder:
        write_pairs(options, Path(folder))
        if options.only != "trl":
            print(json.dumps(measure_braid(options, Path(folder))), flush=True)
        if options.only != "braid":
            print(json.dumps(measure_trl(Path(folder))))


if __name__ == "__main__":
    main()
