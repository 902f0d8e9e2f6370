"""`braid bench` counts a step's work, and on simulated GPUs those counts are exact."""

import json

from simulated import TINY, needs_simulator, overrides, simulate

pytestmark = needs_simulator


def counts_of(settings, ranks=1):
    words = overrides(TINY, {"model.layers": 1, "train.global_batch": 2}, settings)
    command = ["braid", "bench", "configs/tiny.json", *words, "--only=step", "--seconds=0.001"]
    launcher = ["--values-mib", "2", "braidrun", f"--nproc-per-node={ranks}"]
    return json.loads(simulate(*launcher, *command, "--json").stdout)["counts"]


def of_one_block(settings, ranks=1):
    one, two = (counts_of({**settings, "model.layers": layers}, ranks) for layers in (1, 2))
    return {name: two[name] - one[name] for name in one}


def test_a_replayed_block_costs_the_host_nothing():
    block = of_one_block({})
    assert (block["host_launches"], block["host_waits"]) == (0, 0)
    # 12 GEMMs, 4 norms and their 2 column sums, 2 each of attention and RoPE, and SwiGLU, whose
    # backward cuDNN fuses with a GEMM.
    assert block["launches"] == 23
    # The GEMMs alone read the weights twice in bf16, and read and write their fp32 gradients.
    assert block["gb_moved"] > 12 * 64 * (4 * 64 + 3 * 128) / 1e9


def test_launches_and_collectives_do_not_grow_with_the_experts():
    model = {"family": "mixtral", "experts_per_token": 2, "ffn": 16}
    layout = {"parallel.expert": 2, "train.micro_batch": 1}
    few, many = (counts_of({"model": {**model, "experts": n}, **layout}, 2) for n in (4, 32))
    for name in ("launches", "collectives", "messages", "host_waits"):
        assert few[name] == many[name], name
    # Four all-to-alls, of which two also carry a number for each row; and the wait for their sizes.
    assert (many["messages"], many["host_waits"]) == (12, 1)


def test_tensor_overlap_leaves_none_of_a_blocks_collectives_exposed():
    layout = {"parallel.tensor": 2, "parallel.sequence": True}
    for overlaps, exposed in ((False, 6), (True, 0)):
        block = of_one_block({**layout, "parallel.tensor_overlap": overlaps}, 2)
        assert (block["collectives"], block["exposed_collectives"]) == (10, exposed)
