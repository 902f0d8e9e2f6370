"""Preference pairs, and DPO by its formula over transformers' logits."""

import copy
import random

import prepared
import pytest
import random_models
import torch
import transformers
from torch.nn.functional import logsigmoid

torch.set_num_threads(1)

BATCH, STEPS = 4, 4
METRICS = ["rewards/chosen", "rewards/rejected", "rewards/margins", "rewards/accuracies"]
METRICS += ["logps/chosen", "logps/rejected"]
# What train_with_torch does.
SETTINGS = {
    "data.shuffle": False,
    "data.split": "100,0",
    "data.sequence_length": 64,
    "train.loss": "dpo",
    "train.steps": STEPS,
    "train.global_batch": BATCH,
    "train.micro_batch": 2,
    "train.eval_every": 0,
    "optimizer.lr": 1e-3,
    "optimizer.eps": 1e-3,
    "optimizer.schedule": "constant",
    "optimizer.warmup_steps": 0,
    "optimizer.weight_decay": 0,
    "monitor.log_every": 1,
}


def text_pairs(count, seed=0):
    """Some prompts end within a word, or in a space, so that tokens merge across the boundary."""
    draw = random.Random(seed)
    words = [word for word in prepared.TEXT.split() if word.isalpha()]

    def phrase(most):
        return " ".join(draw.choices(words, k=draw.randint(1, most)))

    return [
        {"prompt": phrase(4) + draw.choice(["", " ", " t"]), "chosen": "he " + phrase(5)}
        | {"rejected": " " + phrase(5)}
        for _ in range(count)
    ]


def said(role, content):
    return [{"role": role, "content": content}]


def chat_pairs(count, seed=0):
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    return [{key: said(roles[key], p[key]) for key in p} for p in text_pairs(count, seed)]


def save_model(folder, family="llama", **changes):
    prepared.save_tokenizer(folder)
    random_models.random_model(family, vocab_size=400, **changes).save_pretrained(folder)
    return folder


def settings_for(model, records, folder):
    data = prepared.write_records(folder / "pairs.jsonl", records)
    return SETTINGS | {"model.pretrained": str(model), "data.train": str(data)}


def tokenized(folder, records):
    """For each pair: its two sequences, and where their answers start."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    pairs = []
    for record in records:
        prompt, answers = record["prompt"], (record["chosen"], record["rejected"])
        if isinstance(prompt, str):
            texts = [prompt, *(prompt + answer + tokenizer.eos_token for answer in answers)]
        else:
            texts = [
                tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=n == 0)
                for n, turns in enumerate([prompt, *(prompt + answer for answer in answers)])
            ]
        head, *both = tokenizer(texts, add_special_tokens=isinstance(prompt, str))["input_ids"]
        start = max(n for n in range(len(head) + 1) if all(ids[:n] == head[:n] for ids in both))
        pairs.append((both, max(start, 1)))
    return pairs


def answer_sums(model, pairs):
    """[pairs, 2] each: the log-probabilities, the lengths, and the squared log-sum-exps."""
    rows = []
    for sequences, start in pairs:
        for ids in sequences:
            logits = model(torch.tensor([ids[:-1]])).logits[0, start - 1 :].double()
            each = logits.log_softmax(-1)[range(len(logits)), ids[start:]]
            sums = [each.sum(), torch.ones_like(each).sum(), logits.logsumexp(-1).square().sum()]
            rows.append(torch.stack(sums))
    return torch.stack(rows).view(-1, 2, 3).unbind(2)


def dpo(model, reference, pairs, beta=0.1, loss_type="sigmoid", label_smoothing=0, sft_weight=0):
    """The loss, its metrics, and the z-loss without its coefficient."""
    log_probs, lengths, squares = answer_sums(model, pairs)
    baseline = log_probs if reference is model else answer_sums(reference, pairs)[0]
    ratios = log_probs - baseline.detach()
    margins = beta * (ratios[:, 0] - ratios[:, 1])
    kept, flipped = -(1 - label_smoothing) * logsigmoid(margins), -logsigmoid(-margins)
    means = ratios / lengths
    losses = {
        "sigmoid": kept + label_smoothing * flipped,
        "robust": (kept - label_smoothing * flipped) / (1 - 2 * label_smoothing),
        "ipo": (means[:, 0] - means[:, 1] - 1 / (2 * beta)) ** 2,
    }
    loss = losses[loss_type].mean() - sft_weight * log_probs[:, 0].sum() / lengths[:, 0].sum()
    values = [*(beta * ratios).T, margins, (margins > 0).double(), *log_probs.T]
    metrics = {name: value.mean().item() for name, value in zip(METRICS, values, strict=True)}
    return loss, metrics, squares.sum() / lengths.sum()


def near(numbers):
    """Rewards are differences of sums near 100, and so have those sums' rounding."""
    return {
        key: pytest.approx(value, rel=1e-5, abs=1e-5 if key.startswith("rewards") else 0)
        for key, value in numbers.items()
    }


def train_with_torch(model, pairs, steps=STEPS, z_loss=0, **options):
    """Yields what each step's record must have."""
    reference = copy.deepcopy(model)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-3, betas=(0.9, 0.95), eps=1e-3, weight_decay=0)
    for first in range(0, steps * BATCH, BATCH):
        batch = [pairs[i % len(pairs)] for i in range(first, first + BATCH)]
        # Two passes over equal weights may round apart, which would decide the first accuracy.
        loss, metrics, squares = dpo(model, reference if first else model, batch, **options)
        optimizer.zero_grad()
        (loss + z_loss * squares).backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        yield near({"loss": loss.item(), "grad_norm": norm.item(), **metrics})


def numbers_of(records, keys=("loss", "grad_norm", *METRICS)):
    return [{key: record[key] for key in keys} for record in records]


@torch.no_grad()
def evaluation(model, reference, pairs, **options):
    loss, metrics, _ = dpo(model, reference, pairs, **options)
    return near({"loss": loss.item(), **metrics})


def last_evaluation(job):
    return numbers_of(job.events("eval"), ("loss", *METRICS))[-1]
