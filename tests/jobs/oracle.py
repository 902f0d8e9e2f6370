"""Trains and runs a model of transformers', to compare Braid's with."""

import json

import pytest
import random_models
import safetensors.torch
import stored
import torch
import transformers
from conftest import ROOT, braid

torch.set_num_threads(1)

TEXT = (ROOT / "CMakeLists.txt").read_bytes()
PROMPT = list(TEXT[:40])
# What train_with_torch does.
SETTINGS = {
    "data.train": "CMakeLists.txt",
    "data.shuffle": False,
    "train.steps": 10,
    "optimizer": {"lr": 1e-2, "eps": 1e-3, "schedule": "constant", "warmup_steps": 0},
}


def reopen(folder):
    attention = random_models.eager_if_capped(transformers.AutoConfig.from_pretrained(folder))
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **attention
    )
    assert not any(report.values()), report
    return model


def logits_of(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def assert_samples_like(folder, model):
    """The prompt's logits come from one pass, and the later ones through the cache."""
    file = folder.parent / "logits.safetensors"
    options = ["--temperature=0", "--max-tokens=12", "--device=cpu", "--logits", file]
    printed = braid("sample", folder, "--prompt", json.dumps(PROMPT), *options).stdout
    tokens = [int(word) for word in printed.split()]
    expected = logits_of(model, tokens[:-1])
    stored.assert_agree(
        {"logits": safetensors.torch.load_file(file)["logits"].numpy()}, {"logits": expected}
    )
    assert tokens == PROMPT + expected[len(PROMPT) - 1 :].argmax(-1).tolist()


def loss_of_batch(model, batch):
    logits = model(batch[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())


def train_with_torch(model, steps, loss_of=loss_of_batch):
    groups = [[], []]
    for name, parameter in model.named_parameters():
        groups[parameter.dim() == 1 or name.endswith("_bias")].append(parameter)
    optimizer = torch.optim.AdamW(
        [{"params": groups[0], "weight_decay": 0.1}, {"params": groups[1], "weight_decay": 0}],
        lr=1e-2,
        betas=(0.9, 0.95),
        eps=1e-3,
    )
    windows = torch.tensor(list(TEXT)).unfold(0, 17, 16)
    for batch in windows.split(8)[:steps]:
        loss = loss_of(model, batch)
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        yield pytest.approx([loss.item(), norm.item()], rel=1e-5)


def assert_same_logits(model, expected):
    stored.assert_agree(*({"logits": logits_of(one, PROMPT)} for one in (model, expected)))


def losses_and_norms(job):
    return [[step["loss"], step["grad_norm"]] for step in job.events("step")]
