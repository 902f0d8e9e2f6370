"""Two islands against DiLoCo as one PyTorch process runs it, with transformers' model."""

import copy
import math

import pytest
from conftest import braid

stored = pytest.importorskip("stored")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
prepared = pytest.importorskip("prepared")

torch.set_num_threads(1)

STEPS, START, EVERY, BATCH, LENGTH = 12, 2, 4, 8, 24
SKIPPED = (8, 1)  # a step, and the island that a drill makes skip it


def write_masked_stream(folder):
    """Conversations whose answers alone count. Returns the samples' tokens and labels."""
    prepared.save_tokenizer(folder / "tokenizer")
    words = prepared.TEXT.split()
    chats = [prepared.chat(words[i], " ".join(words[i : i + 1 + i % 11])) for i in range(150)]
    records = prepared.write_records(folder / "chats.jsonl", chats)
    prepared.prepare(records, "--tokenizer", folder / "tokenizer", "--output", folder / "chats")
    tokens, mask = (
        torch.tensor([value for row in rows for value in row]).unfold(0, LENGTH + 1, LENGTH)
        for rows in prepared.read_pair(folder / "chats")
    )
    return tokens[:, :-1], tokens[:, 1:].masked_fill(mask[:, 1:] == 0, -100)


class Island:
    def __init__(self, model):
        self.model = copy.deepcopy(model)
        self.tokens = 0
        weights = list(self.model.parameters())
        groups = [
            {"params": [p for p in weights if p.dim() > 1], "weight_decay": 0.1},
            {"params": [p for p in weights if p.dim() == 1], "weight_decay": 0},
        ]
        self.optimizer = torch.optim.AdamW(groups, lr=1e-2, betas=(0.9, 0.95), eps=1e-3)

    def train(self, tokens, labels):
        logits = self.model(tokens).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        self.optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.tokens += int((labels >= 0).sum())
        return loss.item()


def meet(shared, outer, islands):
    total = sum(island.tokens for island in islands)
    for name, weight in shared.named_parameters():
        weight.grad = sum(
            (weight - island.model.get_parameter(name)).detach() * (island.tokens / total)
            for island in islands
        )
    outer.step()
    for island in islands:
        island.model.load_state_dict(shared.state_dict())
        island.tokens = 0


def simulate(shared, tokens, labels):
    """Leaves the last weights in `shared`. Returns the steps' losses, and the syncs' tokens."""
    islands = [Island(shared), Island(shared)]
    batches = zip(tokens.split(BATCH), labels.split(BATCH), strict=True)
    losses, meetings = [], {}
    for _ in range(START):
        batch = next(batches)
        losses.append(islands[0].train(*batch))
        islands[1].train(*batch)
    shared.load_state_dict(islands[0].model.state_dict())
    islands[0].tokens = islands[1].tokens = 0
    outer = torch.optim.SGD(shared.parameters(), lr=0.7, momentum=0.9, nesterov=True)
    for step, (rows, targets) in zip(range(START + 1, STEPS + 1), batches, strict=False):
        summed = sum(
            island.train(rows.chunk(2)[i], half) * int((half >= 0).sum())
            for i, (island, half) in enumerate(zip(islands, targets.chunk(2), strict=True))
            if (step, i) != SKIPPED
        )
        losses.append(math.nan if step == SKIPPED[0] else summed / int((targets >= 0).sum()))
        if (step - START) % EVERY == 0 or step == STEPS:
            meetings[step] = [island.tokens for island in islands]
            meet(shared, outer, islands)
    return losses, meetings


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [(2, {}), (8, {"parallel.pipeline": 2, "train.micro_batch": 1, "islands.shares": [0, 1]})],
)
def test_two_islands_match_one_process(start, tmp_path, ranks, layout):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(
        vocab_size=400, num_attention_heads=4, tie_word_embeddings=True, **sizes
    )
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(tmp_path / "in")
    tokens, labels = write_masked_stream(tmp_path)

    settings = {
        "model.pretrained": str(tmp_path / "in"),
        "data": {"train": str(tmp_path / "chats"), "shuffle": False, "split": "100,0"},
        "data.packing": "stream",
        "data.isolate_documents": False,
        "data.sequence_length": LENGTH,
        "train.steps": STEPS,
        "optimizer": {"lr": 1e-2, "eps": 1e-3, "schedule": "constant", "warmup_steps": 0},
        "islands": {"count": 2, "start_step": START, "sync_every": EVERY},
        "health.drill": {"fault": "nan", "rank": ranks - 1, "step": SKIPPED[0]},
    }
    job = start(ranks, settings | layout).finish()
    losses, meetings = simulate(model, tokens, labels)
    recorded = [step["loss"] or math.nan for step in job.events("step")]
    assert recorded == pytest.approx(losses, rel=1e-5, nan_ok=True)
    assert {meeting["step"]: meeting["tokens"] for meeting in job.events("meeting")} == meetings
    assert all(first != second for first, second in meetings.values())

    braid("export", job.folder, tmp_path / "out")
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    stored.assert_agree(
        *({k: v.numpy() for k, v in m.state_dict().items()} for m in (exported, model))
    )
