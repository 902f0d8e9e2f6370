"""In headless Chromium. With BRAID_PICTURES set to a folder, it leaves screenshots there."""

import os
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from conftest import disk_fault

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
expect = playwright.expect
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1360, "height": 860}, color_scheme="dark")
    page = context.new_page()
    errors = []
    page.on("pageerror", errors.append)
    yield page
    context.close()
    assert errors == []


def keep_picture(page, name):
    if folder := os.environ.get("BRAID_PICTURES"):
        page.screenshot(path=Path(folder, name), full_page=True)


def test_toggles_the_detector_and_shows_the_straggler(start, page):
    drill = {"fault": "slow", "rank": 2, "phase": "backward"}
    settings = {"parallel.pipeline": 2, "health.straggler.enabled": False, "health.drill": [drill]}
    job = start(4, settings, name='<img src=x onerror="document.title=1"> &amp; <b>run')
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(job.url)
    assert page.url == job.url + "/ui"
    expect(page.locator("#name")).to_have_text(str(job.folder))
    assert page.locator("img, #name *").count() == 0
    expect(page.locator(".cell.unknown")).to_have_count(4)
    assert not job.get("/straggler")["pending"], "opening / must toggle nothing"

    switch = page.get_by_role("switch", name="Straggler detector")
    switch.click()
    expect(switch).to_be_checked()
    expect(page.locator(".cell.straggler")).to_have_attribute("data-rank", "2")
    expect(page.locator("#alerts")).to_contain_text("Rank 2 is slow")
    expect(page.locator("#events")).to_contain_text("from compute")
    assert page.locator(".stage").nth(1).locator(".straggler").count() == 1
    assert page.locator(".chart .mean").count() == 4
    keep_picture(page, "live.png")

    switch.click()
    expect(page.locator(".cell.unknown")).to_have_count(4)
    assert all(url.startswith((job.url, "data:")) for url in requested)
    job.stop()
    expect(page.locator("#state")).to_contain_text("Ended or unreachable")
    assert page.locator(".chart .mean").count() == 4


def test_gives_each_islands_stages_rows_of_their_own(start, page):
    job = start(4, {"parallel.pipeline": 2, "islands": {"count": 2, "start_step": 0}})
    page.goto(job.url)
    names = [f"Island {island}, stage {stage}" for island in (0, 1) for stage in (0, 1)]
    expect(page.locator("#grid > .note")).to_have_text(names)
    expect(page.locator("body")).to_contain_text("4 ranks = islands 2")
    keep_picture(page, "islands.png")


@pytest.fixture
def other_site():
    """Any page of another origin will do, and this server's says that it has none."""
    with ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://localhost:{server.server_port}"
        server.shutdown()


def test_a_page_on_another_site_changes_nothing(start, other_site, page):
    job = start(1)
    job.wait_for_steps(1)
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(other_site)
    page.evaluate(
        """async (url) => {
          const image = Object.assign(new Image(), { referrerPolicy: "no-referrer", src: url });
          await image.decode().catch(() => {});
          await fetch(url, { mode: "no-cors", referrerPolicy: "no-referrer" });
          await fetch(url + "/straggler/disable", { method: "POST", mode: "no-cors" });
        }""",
        job.url,
    )
    assert job.url + "/ui" in requested, "the requests must have reached the job"
    job.wait_for_steps(25)
    assert job.get("/straggler")["enabled"]


def test_says_when_the_loss_is_not_finite(start, page):
    slow = {"fault": "slow", "rank": 0, "step": 2, "ms": 1000}
    page.goto(start(1, {"optimizer.lr": 1e30, "health.drill": [slow]}).url)
    expect(page.locator("#alerts")).to_contain_text("not finite")
    expect(page.locator("#events")).to_contain_text("Skipped")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_saves_and_stops_and_shows_what_is_not_saved(start, page):
    job = start(1, {"health.drill": [{"fault": "slow", "rank": 0, "step": 1, "ms": 20}]})
    page.goto(job.url)
    tile = page.locator("#tiles > div", has_text="Steps not saved")
    expect(tile).to_contain_text("no checkpoint yet")
    button(page, "Stop").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"Stop {job.folder}?")
    keep_picture(page, "stop.png")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()

    button(page, "Save").click()
    saved = job.wait_for(lambda: job.events("checkpoint"))[0]["step"]
    expect(page.locator("#control-note")).to_have_text(f"Saved step {saved:,}")
    expect(tile).to_contain_text(f"saved at step {saved:,}")
    figures = page.locator("#tiles .figure").all_inner_texts()
    step, unsaved = (int(figures[i].replace(",", "")) for i in (0, 5))
    assert unsaved == step - saved

    page.locator("#lr").hover()
    reading = re.match(r"step ([\d,]+): (\S+)", page.locator("#lr .reading").text_content())
    recorded = job.events("step")[int(reading[1].replace(",", "")) - 1]
    assert float(reading[2]) == pytest.approx(recorded["lr"], rel=1e-3)

    button(page, "Stop").click()
    button(page, "Save and stop").click()
    (end,) = job.finish().events("end")
    assert (end["reason"], end["step"]) == ("stopped", job.events("checkpoint")[-1]["step"])
    expect(button(page, "Save")).to_be_disabled()
    expect(tile).to_contain_text("see braid status")


def test_says_when_a_stop_could_not_save(start, page):
    job = start(1, environment=disk_fault("0 write shard 1 full"))
    page.goto(job.url)
    button(page, "Stop").click()
    button(page, "Save and stop").click()
    expect(page.locator("#control-note")).to_have_text("Not saved, and training goes on")
    expect(button(page, "Stop")).to_be_enabled()


def test_asks_for_the_token_and_offers_only_what_that_may_do(start, page):
    tokens = {"BRAID_TOKEN": "full", "BRAID_READ_TOKEN": "read"}
    job = start(1, environment=tokens)
    address = job.url + "/ui"
    page.goto(job.url)
    expect(page.locator("#state")).to_have_text("Locked")
    assert "run-0" not in page.content()
    keep_picture(page, "locked.png")
    for token, shown, text in (("wrong", "#state", "Wrong token"), ("read", "#name", "run-0")):
        page.locator("#token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator(shown)).to_contain_text(text)
    expect(page.locator("#control-note")).to_contain_text("may only read")
    for control in (button(page, "Save"), button(page, "Stop"), page.get_by_role("switch")):
        expect(control).to_be_disabled()
    button(page, "Unlock").click()
    keep_picture(page, "read-only.png")
    page.locator("#token").fill("full")
    page.keyboard.press("Enter")
    button(page, "Save").click()
    job.wait_for(lambda: job.events("checkpoint"))
    expect(page.locator("#sign-in")).to_be_hidden()

    page.evaluate("sessionStorage.clear()")
    page.goto("about:blank")
    page.goto(address + "#token=full")
    expect(page.get_by_role("switch")).to_be_checked()
    page.get_by_role("switch").click()
    job.wait_for(lambda: job.events("detector"))
    assert page.url == address


def test_stays_readable_with_1024_ranks_and_100000_steps(large_job_url, page):
    page.goto(large_job_url + "/ui")
    expect(page.locator(".cell")).to_have_count(1024)
    expect(page.locator(".cell.straggler")).to_have_attribute("data-rank", "717")
    expect(page.locator("#rank")).to_contain_text("software thermal")
    expect(page.locator("#tiles")).to_contain_text("100,000")
    assert page.locator("#grid").bounding_box()["height"] < 400
    assert page.locator(".cell.straggler").bounding_box()["width"] >= 8
    assert page.locator("#grad_norm .beyond").count() == 2, "the start, and the one spike"
    keep_picture(page, "large.png")

    page.locator('[data-rank="70"]').hover()
    expect(page.locator("#rank")).to_contain_text("node8, GPU 6")
    page.get_by_role("button", name="Last 1,000 steps").click()
    expect(page.locator("#loss")).to_contain_text("99.4K")
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="light")
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    keep_picture(page, "narrow.png")


def test_charts_the_metrics_of_dpo(start, page, tmp_path):
    preferences = pytest.importorskip("preferences")
    model = preferences.save_model(tmp_path / "model")
    settings = preferences.settings_for(model, preferences.text_pairs(200), tmp_path)
    settings |= {"train.steps": 1_000_000, "train.eval_every": 50, "data.split": "90,10"}
    job = start(1, settings)
    job.wait_for(lambda: len(job.events("eval")) > 2)
    page.goto(job.url)
    expect(page.locator("#metrics h2")).to_have_text(preferences.METRICS)
    expect(page.locator("#events")).to_contain_text("accuracy")
    for card in page.locator("#metrics .card").all():
        expect(card.locator(".mean")).to_have_count(1)
        expect(card.locator(".validation").first).to_be_attached()
        expect(card).to_contain_text("validation")
    expect(page.locator('[id="logps/chosen"]')).to_contain_text(re.compile(r"-\d"))
    keep_picture(page, "dpo.png")
