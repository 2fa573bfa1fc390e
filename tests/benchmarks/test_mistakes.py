import sys

import pytest


@pytest.mark.parametrize("command", ["prepare", "score", "sizes", "serve"])
def test_a_bad_output_folder_is_refused_before_the_benchmark(authgr, tmp_path, command):
    (tmp_path / "file").touch()
    status, output, notes = authgr("bench", command, "--out", tmp_path / "file")
    assert status.endswith("(a file is in the way); choose another --out")
    assert not output + notes


def test_a_missing_extra_is_named(authgr, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.setitem(sys.modules, "trl", None)
    assert "'.[score]'" in authgr("bench", "score", "--out", tmp_path)[0]
    inputs = ("--model", "m", "--data", "d", "--authority", "a")
    assert "'.[bench]'" in authgr("bench", "train", *inputs, "--out", tmp_path)[0]


def test_a_child_commands_failure_is_passed_on_in_one_line(authgr, tmp_path):
    (hosts := tmp_path / "hosts.txt").write_text("cdc.gov\n")
    status, *_ = authgr("bench", "hosts", "--base", tmp_path, "--hosts", hosts, "--out", tmp_path)
    assert status.startswith("authgr: pack failed: cannot load the model")
    assert status.endswith("name the folder that holds its config.json")
