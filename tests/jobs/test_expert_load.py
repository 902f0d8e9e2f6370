import shutil

import pytest

EXPERTS = 4
PICKS = 2
MIXTURE = {
    "model.family": "mixtral",
    "model.experts": EXPERTS,
    "model.experts_per_token": PICKS,
    "monitor.log_every": 3,
}
TOKENS = 8 * 16  # in a step
FIELDS = {"balance_loss", "expert_load", "expert_load_by_layer"}


def loads_in(job):
    return [step for step in job.finish().events("step") if FIELDS & step.keys()]


def live_status(job):
    """Of a step that is not logged, which must still have the last logged one's load."""

    def unlogged():
        status = job.get("/status")
        return status["step"] > status.get("expert_step", status["step"]) and status

    return job.wait_for(unlogged)


def test_the_load_is_the_same_in_every_layout(start):
    settings = MIXTURE | {"train.steps": 4}
    alone = start(1, settings)
    expected = loads_in(alone)
    assert [step["step"] for step in expected] == [1, 3, 4]
    assert expected[0]["balance_loss"] == pytest.approx(PICKS, rel=0.2), "routers start even"
    assert "4 experts (2 for each token)" in alone.output()
    for step in expected:
        assert len(step["expert_load_by_layer"]) == 2
        assert 1 <= step["expert_load"] == max(step["expert_load_by_layer"]) <= EXPERTS / PICKS
    (charts,) = (alone.folder / "tensorboard").iterdir()
    assert all(name in charts.read_bytes() for name in (b"balance_loss", b"expert_load"))

    for ranks, layout, words in (
        (1, {"train.recompute": "full"}, "full recomputation"),
        (2, {"parallel.expert": 2}, "data 2, experts over 2 ranks"),
        (2, {"parallel.context": 2}, "tensor 1 x context 2 x pipeline 1"),
        (4, {"parallel.tensor": 2, "parallel.pipeline": 2}, "tensor 2 x pipeline 2"),
    ):
        job = start(ranks, settings | layout)
        for step, wanted in zip(loads_in(job), expected, strict=True):
            assert step["expert_load_by_layer"] == wanted["expert_load_by_layer"], layout
            assert step["balance_loss"] == pytest.approx(wanted["balance_loss"], rel=1e-4), layout
        assert words in job.output()


def test_islands_on_local_steps_are_added_up(start):
    settings = MIXTURE | {"train.steps": 1}
    (wanted,) = loads_in(start(1, settings))
    (step,) = loads_in(start(2, settings | {"islands": {"count": 2, "start_step": 0}}))
    assert len(step["island_losses"]) == 2
    assert step["expert_load_by_layer"] == wanted["expert_load_by_layer"]
    assert step["balance_loss"] == pytest.approx(wanted["balance_loss"], rel=1e-4)


def test_the_monitor_has_every_token_of_the_last_logged_step(start):
    job = start(2, MIXTURE | {"parallel.expert": 2})
    status = live_status(job)
    assert status["layout"]["expert"] == 2 and status["expert_layers"] == [0, 1]
    assert [len(layer) for layer in status["expert_tokens"]] == [EXPERTS] * 2
    assert [sum(layer) for layer in status["expert_tokens"]] == [TOKENS * PICKS] * 2
    recorded = job.events("step")[status["expert_step"] - 1]
    assert all(status[key] == recorded[key] for key in FIELDS)
    busiest = max(map(max, status["expert_tokens"]))
    assert status["expert_load"] == pytest.approx(busiest * EXPERTS / (TOKENS * PICKS))
    metrics = job.ask("/metrics")
    assert "\nbraid_balance_loss " in metrics and "\nbraid_expert_load_ratio " in metrics


def test_a_dense_run_has_none_of_it(start):
    job = start(1)
    job.wait_for_steps(11)
    keys = {key for record in (job.get("/status"), *job.events("step")) for key in record}
    assert not [key for key in keys if key.startswith(("expert", "balance"))]
    metrics = job.ask("/metrics")
    assert "braid_expert" not in metrics and "braid_balance" not in metrics


def test_the_dashboard_maps_the_experts_of_an_moe_only(start):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs Chromium")
    expect = playwright.expect
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        errors = []
        page.on("pageerror", errors.append)
        job = start(4, MIXTURE | {"parallel.context": 2, "parallel.expert": 2})
        page.goto(job.url)
        expect(page.locator("#summary")).to_contain_text("context 2")
        expect(page.locator("#summary")).to_contain_text("experts over 2 ranks")
        expect(page.locator(".replica")).to_have_count(2)
        expect(page.locator("#rank")).to_contain_text("Expert rank")
        expect(page.locator(".load")).to_have_count(2 * EXPERTS)
        expect(page.locator("#expert")).to_contain_text("Busiest is layer")
        page.locator(".load").nth(EXPERTS + 2).hover()
        expect(page.locator("#expert")).to_contain_text("Layer 1, expert 2: ")
        job.stop()

        page.goto(start(1).url)
        expect(page.locator("#state")).to_have_text("Training")
        expect(page.locator("#experts")).to_be_hidden()
        assert errors == []
