"""The usual tools' own readers, on what a job gives them."""

import shutil
import urllib.request

import pytest

prometheus = pytest.importorskip("prometheus_client.parser")
tensorboard = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")


def samples_of(text):
    families = list(prometheus.text_string_to_metric_families(text))
    assert all(family.type in ("gauge", "counter") and family.documentation for family in families)
    return {
        sample.name: [one for one in family.samples if one.name == sample.name]
        for family in families
        for sample in family.samples
    }


def test_prometheus_reads_a_live_job(start):
    drill = {"fault": "slow", "rank": 1}
    job = start(4, {"health.drill": [drill]}, name='a "b" \\n\n} é')
    job.wait_for(lambda: job.get("/status")["stragglers"] == [1])
    samples = samples_of(job.ask("/metrics"))
    recorded = job.events("step")[int(samples["braid_step"][0].value) - 1]
    assert samples["braid_loss"][0].value == recorded["loss"]
    assert samples["braid_tokens_total"][0].value == recorded["tokens_seen"]
    assert samples["braid_run_info"][0].labels == {"name": str(job.folder)}
    named = {sample.labels["rank"]: sample.value for sample in samples["braid_rank_straggler"]}
    assert named == {"0": 0, "1": 1, "2": 0, "3": 0}
    assert not any(name.startswith("braid_gpu") for name in samples)


def test_prometheus_reads_a_thousand_gpus(large_job_url):
    samples = samples_of(urllib.request.urlopen(large_job_url + "/metrics").read().decode())
    clocks = samples["braid_gpu_clock_hertz"]
    assert len(clocks) == 1024
    assert (clocks[717].labels, clocks[717].value) == ({"rank": "717", "host": "node89"}, 1.41e9)


def scalars_of(folder, tag):
    reader = tensorboard.EventAccumulator(str(folder / "tensorboard")).Reload()
    return [(point.step, point.value) for point in reader.Scalars(tag)]


def test_tensorboard_reads_each_step_once_also_after_a_resumed_run(start):
    settings = {"train.steps": 130, "train.eval_every": 50, "checkpoint.every": 70}
    job = start(1, settings, name="run").finish()
    shutil.rmtree(job.folder / "checkpoints/step-00000130")
    job = start(1, settings, name="run").finish()
    assert len(job.events("step")) == 130 + 60
    for event, field, tag in [
        ("step", "loss", "loss"),
        ("step", "grad_norm", "grad_norm"),
        ("step", "tokens_per_s", "tokens_per_s"),
        ("eval", "loss", "eval/loss"),
    ]:
        latest = {record["step"]: pytest.approx(record[field]) for record in job.events(event)}
        assert scalars_of(job.folder, tag) == list(latest.items())

    shutil.rmtree(job.folder / "checkpoints")
    start(1, {"train.steps": 3}, name="run").finish()
    assert len(scalars_of(job.folder / "earlier/1", "loss")) == 130
    assert len(scalars_of(job.folder, "loss")) == 3
