#!/usr/bin/env python3
"""Times training on the CPU in Braid and in transformers, and prints a JSON line for each.

scripts/benchmark_transformers.py HuggingFaceTB/SmolLM2-135M-Instruct --rank=16 --compile
scripts/benchmark_transformers.py hybrid --sequence=1024
"""

import argparse
import importlib
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from launched_job import BIN, Record, read_events

MICRO_BATCH, GLOBAL_BATCH = 2, 4
STEPS, WARM_UP_STEPS = 6, 2
# One period of Qwen3.5-0.8B's blocks, with a vocabulary of bytes.
HYBRID = {"vocab_size": 256, "hidden_size": 1024, "intermediate_size": 3584, "num_hidden_layers": 4}
HYBRID |= {"num_attention_heads": 8, "num_key_value_heads": 2, "linear_num_value_heads": 16}


def save_hybrid(folder: Path) -> None:
    import transformers

    build: Callable[..., transformers.PreTrainedModel] = transformers.Qwen3_5ForCausalLM
    build(transformers.AutoConfig.for_model("qwen3_5_text", **HYBRID)).save_pretrained(folder)


def compiled(model: Callable[..., Any]) -> Callable[..., Any]:
    """All but the delta rule, for whose unrolled loops Inductor writes C++ that does not build."""
    import torch

    qwen = importlib.import_module("transformers.models.qwen3_5.modeling_qwen3_5")
    rule = "torch_chunk_gated_delta_rule"
    setattr(qwen, rule, torch.compiler.disable(getattr(qwen, rule)))
    forward: Callable[..., Any] = torch.compile(model)
    return forward


def train_with_transformers(options: argparse.Namespace) -> list[float]:
    """Each step's tokens per second."""
    import peft
    import torch
    import transformers

    is_bf16 = options.precision == "bf16"
    dtype = torch.bfloat16 if is_bf16 and options.rank else torch.float32
    model: torch.nn.Module = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=dtype
    )
    if rank := options.rank:
        lora = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear")
        model = peft.get_peft_model(model, lora)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    forward = compiled(model) if options.compile else model
    rates = []
    for _ in range(STEPS):
        began = time.perf_counter()
        for tokens in torch.randint(256, (GLOBAL_BATCH, options.sequence)).split(MICRO_BATCH):
            with torch.autocast("cpu", enabled=is_bf16):
                loss = forward(input_ids=tokens, labels=tokens, use_cache=False).loss
            (loss * MICRO_BATCH / GLOBAL_BATCH).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        rates.append(GLOBAL_BATCH * options.sequence / (time.perf_counter() - began))
    return rates


def run_for_peak_gib(command: Sequence[str]) -> float:
    process = subprocess.Popen(command, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return round(usage.ru_maxrss / 2**20, 2)


def result(trainer: str, rates: Sequence[float], peak_gib: float) -> Record:
    return {
        "trainer": trainer,
        "tokens_per_s": round(statistics.median(rates[WARM_UP_STEPS:])),
        "peak_gib": peak_gib,
    }


def measure_braid(options: argparse.Namespace, folder: Path) -> Record:
    (folder / "text").write_bytes(random.Random(0).randbytes(1 << 20))
    config = {
        "output": str(folder / "run"),
        "model": {"pretrained": options.model},
        "lora": {"rank": options.rank},
        "data": {
            "train": {"path": str(folder / "text"), "format": "bytes"},
            "split": "100,0",
            "sequence_length": options.sequence,
        },
        "train": {
            "steps": STEPS,
            "global_batch": GLOBAL_BATCH,
            "micro_batch": MICRO_BATCH,
            "device": "cpu",
            "precision": options.precision,
        },
        "optimizer": {"lr": 1e-4},
    }
    (folder / "config.json").write_text(json.dumps(config))
    peak = run_for_peak_gib(
        [str(BIN / "braid"), "train", str(folder / "config.json"), *options.overrides]
    )
    return result(
        "braid", [step["tokens_per_s"] for step in read_events(folder / "run", "step")], peak
    )


def measure_transformers(options: argparse.Namespace, folder: Path) -> Record:
    words = [options.model, *sys.argv[2:], f"--peer-rates={folder / 'rates'}"]
    peak = run_for_peak_gib([sys.executable, __file__, *words])
    return result("transformers", json.loads((folder / "rates").read_text()), peak)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", help="first: a folder, a name on the Hub, or hybrid")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for Braid")
    parser.add_argument("--rank", type=int, help="train LoRA adapters, there with PEFT")
    parser.add_argument("--sequence", type=int, default=512)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--compile", action="store_true", help="give transformers torch.compile")
    parser.add_argument("--only", choices=["braid", "transformers"])
    parser.add_argument("--peer-rates", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer_rates:
        options.peer_rates.write_text(json.dumps(train_with_transformers(options)))
        return
    with tempfile.TemporaryDirectory() as folder:
        if options.model == "hybrid":
            options.model = str(Path(folder, "hybrid"))
            # Apart, since a child's peak RSS begins at its parent's.
            with multiprocessing.Pool(1) as process:
                process.apply(save_hybrid, (Path(options.model),))
        if options.only != "transformers":
            print(json.dumps(measure_braid(options, Path(folder))), flush=True)
        if options.only != "braid":
            print(json.dumps(measure_transformers(options, Path(folder))))


if __name__ == "__main__":
    main()
