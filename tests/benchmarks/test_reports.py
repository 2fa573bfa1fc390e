"""The benchmarks measure the right thing. How fast anything is, is not a test's business."""

import json

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from authgr.benchmarks import synthetic
from authgr.benchmarks.calls import time_calls
from authgr.benchmarks.engines import compare_engines
from authgr.benchmarks.hosts import time_host_lists
from authgr.benchmarks.load import LoadSettings, load_checkpoint
from authgr.benchmarks.sizes import compare_checkpoints, compare_shapes
from authgr.benchmarks.synthetic import ModelShape, Recording, synthetic_generator
from authgr.engines.settings import EngineSettings
from authgr.ranker.request import Request
from tests import tiny

FP32 = EngineSettings(dtype="fp32", device="cpu")
TOY = {"model_type": "llama", "hidden_size": 32, "intermediate_size": 32, "vocab_size": 600}


def saved(report, folder):
    report.save(folder / "report")
    assert (folder / "report.png").read_bytes().startswith(b"\x89PNG")
    assert all(len(row) == len(table.header) for table in report.tables() for row in table.rows)
    content = json.loads((folder / "report.json").read_text())
    assert content["machine"]["versions"]["torch"]
    return content


@pytest.mark.parametrize(("normaliser", "hosts"), [("trie", tiny.HOSTS), ("vocab", tiny.HOSTS[:3])])
def test_the_transformers_peer_does_the_same_job(tmp_path, normaliser, hosts):
    packed = tiny.checkpoint(tmp_path / "model", normaliser=normaliser, hosts=hosts)
    report = saved(compare_engines(packed, tiny.QUERIES, [], FP32, batch_sizes=[2]), tmp_path)
    ours, peer = report["entries"]["authgr"], report["entries"]["transformers"]
    assert (peer["same_list"], peer["overlap"], list(peer["throughput"])) == (1, 1, ["1", "2"])
    assert peer["score_gap"] < 1e-3
    assert report["latency_ratio"] == peer["latency"]["p50"] / ours["latency"]["p50"]


def test_a_synthetic_model_replays_the_recorded_passes_and_is_labelled(
    checkpoint, tmp_path, monkeypatch
):
    recording = Recording.of(checkpoint, tiny.QUERIES, FP32)
    shape = ModelShape(3, TOY | {"num_attention_heads": 2})
    generator = synthetic_generator(shape, recording, FP32)
    for query, passes in zip(recording.queries(), recording.passes, strict=True):
        future = generator.submit(Request(query))
        assert [generator.step().tokens for _ in passes] == passes
        assert future.done()

    monkeypatch.setitem(synthetic.SHAPES, "toy", shape)
    report = saved(compare_shapes(["toy"], Recording.bundled(), 4, FP32), tmp_path)
    assert report["sizes"][0]["name"] == "toy (synthetic)"


@pytest.mark.parametrize(("name", "billions"), [("3b", 3.2), ("14b", 14.7)])
def test_the_shapes_have_the_published_sizes(name, billions):
    layers, options = synthetic.SHAPES[name]
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(
            AutoConfig.for_model(**options, num_hidden_layers=layers)
        )
    assert model.num_parameters() / 1e9 == pytest.approx(billions, abs=0.1)


def test_checkpoints_are_compared_by_name(checkpoint, tmp_path):
    report = saved(compare_checkpoints([checkpoint] * 2, tiny.QUERIES, FP32), tmp_path)
    assert [size["name"] for size in report["sizes"]] == [checkpoint.name] * 2
    assert report["recording"] is None


def test_the_load_test_tells_hits_from_misses_and_credits_no_fallback(checkpoint, tmp_path):
    settings = LoadSettings(rates=(30,), seconds=1, count=8, deadline_ms=20_000)
    level = saved(load_checkpoint(checkpoint.path, tiny.QUERIES, settings), tmp_path)["levels"][0]
    assert level["hits"]["count"] + level["misses"]["count"] == level["calls"] == level["goodput"]

    hopeless = settings.model_copy(update={"deadline_ms": 4, "repeats": 0})
    level = load_checkpoint(checkpoint.path, tiny.QUERIES, hopeless).levels[0]
    assert (level.goodput, level.misses) == (0, None)


def test_calls_are_timed_through_every_interface(checkpoint, tmp_path):
    report = saved(time_calls(checkpoint.path, sizes=[5000]), tmp_path)
    assert list(report["latency"]["5000"]) == ["do-nothing gRPC", "gRPC", "HTTP", "Cohere"]


def test_a_host_list_is_timed_as_given_and_grown(tmp_path):
    report = time_host_lists(tiny.base(tmp_path / "base"), tiny.HOSTS, 1000, tiny.QUERIES)
    lists = saved(report, tmp_path)["lists"]
    assert [entry["hosts"] for entry in lists] == [len(tiny.HOSTS), 1000]
    assert all(0 < entry["trie_share"] < 1 for entry in lists)
