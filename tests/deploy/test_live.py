"""A real server with the example config and a key, as Prometheus and grpcurl see it."""

import json
import re
import shutil
import socket
import subprocess
import time
from contextlib import suppress

import httpx
import pytest
import yaml

from authgr.benchmarks.process import ServerProcess

KEY = "sesame"
BEARER = {"Authorization": f"Bearer {KEY}"}
CALL = {"query": "flu", "candidates": [{"url": "https://spam.example"}, {"url": "https://cdc.gov"}]}


@pytest.fixture(scope="module")
def server(deploy, checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deploy")
    text = (deploy / "ab.toml").read_text().replace("/models/current", str(checkpoint.path))
    (folder / "ab.toml").write_text(text)
    shutil.copy(deploy / "deny.txt", folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTHGR_EXPOSURE_KEY", "pepper")
        patch.setenv("AUTHGR_EXPOSURE_DIR", str(folder / "exposures"))
        patch.setenv("AUTHGR_DRAIN_SECONDS", "0")
        process = ServerProcess("--config", folder / "ab.toml", "--device", "cpu", api_key=KEY)
    with process:
        yield process


@pytest.fixture(scope="module")
def http(server):
    """A client of the server, which has by now fallen back and refused a call."""
    with httpx.Client(base_url=server.http_url, headers=BEARER) as client:
        for user in range(50):
            body = CALL | {"user_id": str(user)}
            client.post("/v1/rank", json=body, headers={"X-Timeout-Ms": "0"}).raise_for_status()
        assert client.post("/v1/rank", json={}).status_code == 400
        yield client


@pytest.fixture
def prometheus(program, run, deploy, server, tmp_path):
    """The shipped config, with this server's address and key, scraped every second."""
    config = yaml.safe_load((deploy / "prometheus/prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "1s"
    [job] = config["scrape_configs"]
    job["static_configs"] = [{"targets": [server.http_url.removeprefix("http://")]}]
    job["authorization"]["credentials_file"] = "key"
    (tmp_path / "key").write_text(KEY)
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(deploy / "prometheus/alerts.yml", tmp_path)
    run("promtool", "check", "config", tmp_path / "prometheus.yml")

    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command = [program("prometheus"), *flags, f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        yield f"http://{address}/api/v1/query"
        process.terminate()


def selectors(deploy):
    """Every metric that the alerts name, with its label matchers."""
    [group] = yaml.safe_load((deploy / "prometheus/alerts.yml").read_text())["groups"]
    expressions = " ".join(rule["expr"] for rule in group["rules"])
    return set(re.findall(r"\b(?:authgr_\w+|up\b)(?:\{.*?\})?", expressions))


def test_the_alerts_name_only_metrics_that_the_server_exports(deploy, http):
    exported = set(re.findall(r"^\w+", http.get("/metrics").text, re.MULTILINE))
    assert {selector.partition("{")[0] for selector in selectors(deploy)} - exported == {"up"}


@pytest.mark.usefixtures("http")
def test_prometheus_finds_every_series_that_the_alerts_select(deploy, prometheus):
    def finds(query):
        with suppress(httpx.HTTPError):  # it is still starting
            reply = httpx.get(prometheus, params={"query": query}).raise_for_status()
            return reply.json()["data"]["result"]

    deadline = time.monotonic() + 60
    while not finds("authgr_ready == 1"):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    assert [selector for selector in selectors(deploy) if not finds(selector)] == []


def test_probes_need_no_key_and_metrics_do(server):
    paths = ("/healthz", "/readyz", "/metrics")
    assert [httpx.get(server.http_url + path).status_code for path in paths] == [200, 200, 401]


def test_grpcurl_calls_rank_through_reflection(run, server):
    assert "authgr.v1.Ranker" in run("grpcurl", "-plaintext", server.grpc_address, "list").split()
    options = ("-plaintext", "-H", f"authorization: Bearer {KEY}", "-d", json.dumps(CALL))
    reply = json.loads(run("grpcurl", *options, server.grpc_address, "authgr.v1.Ranker/Rank"))
    assert [result["host"] for result in reply["results"]] == ["spam.example", "cdc.gov"]
    assert reply["arm"] == "rest"
