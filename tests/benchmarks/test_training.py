import json

from tests.trainer import runs


def test_bench_train_runs_the_real_peers(authgr, checkpoint, tmp_path):
    status, output, _ = authgr(
        *("bench", "train", "--model", checkpoint.path, "--out", tmp_path / "out"),
        *("--data", runs.pairs_table(tmp_path / "pairs.jsonl")),
        *("--authority", runs.authority_table(tmp_path / "scores.jsonl")),
    )
    assert status == 0
    assert "An SFT epoch of 9 queries, 48 pairs" in output
    assert "A GRPO step of 2 queries, G 256" in output
    [report] = (json.loads(path.read_text()) for path in tmp_path.glob("out/*.json"))
    assert [*report["sft"]["seconds"]] == ["authgr", "authgr, the same loss", "transformers"]
    assert report["grpo"]["seconds"]["TRL"] > 0
