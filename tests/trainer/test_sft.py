import pytest
import torch

from authgr.engines.generator import HostGenerator
from authgr.ranker.errors import InputError
from authgr.trainer.forest import Example, Policy, plant
from authgr.trainer.settings import TrainSettings
from authgr.trainer.sft import sft_loss, train_sft
from tests import tiny

PAIRS = {
    "flu symptoms": {"cdc.gov": 3.0, "who.int": 1.0},
    "flu shot": {"cdc.gov": 1.0},
    "naver": {"naver.co.kr": 5.0, "naver.co": 1.0},
    "naver short": {"naver.co": 2.0},
    "세금": {"nts.go.kr": 1.0, "spam.example": 0.1},
}
HOSTS = {host for weights in PAIRS.values() for host in weights}
QUICK = TrainSettings(epochs=120, learning_rate=1e-2, dtype="fp32")


@pytest.mark.parametrize("tokens", [512, 20])
@pytest.mark.parametrize(
    ("family", "normaliser", "changes"),
    [
        ("llama", "trie", {}),
        ("llama", "vocab", {"attn_implementation": "eager"}),
        ("hyperclovax", "trie", {}),
        ("mistral", "vocab", {"sliding_window": 4}),
        ("gemma2", "trie", {"sliding_window": 4, "final_logit_softcapping": 2.0, "head_dim": 8}),
    ],
)
def test_packed_loss_and_gradients_equal_one_row_for_each_pair(
    tmp_path, family, normaliser, changes, tokens
):
    packed = tiny.checkpoint(tmp_path / "model", tiny.model(family, **changes), normaliser, HOSTS)
    oracle = tiny.Oracle(packed)
    if "attn_implementation" in changes:
        oracle.model.set_attn_implementation(changes["attn_implementation"])
    parameters = list(oracle.model.parameters())
    expected = -sum(w * oracle.log_prob(q, h) for q in PAIRS for h, w in PAIRS[q].items())

    policy = Policy(oracle.model, normaliser)
    policy.verify()
    examples = [
        Example(packed.prompt.encode(query), {packed.hosts.leaf(h): w for h, w in weights.items()})
        for query, weights in PAIRS.items()
    ]
    forests = list(plant(examples, packed.hosts.trie, normaliser, tokens))
    found = sum(sft_loss(policy(forest), torch.tensor(forest.weights)) for forest in forests)

    assert (len(forests) == 1) == (tokens == 512)
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(loss, parameters) for loss in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("normaliser", "eos"), [("trie", "<|endoftext|>"), ("vocab", "<|im_end|>")]
)
def test_the_end_is_learnt_when_it_is_the_pad_token_and_the_models_own_end_differs(
    tmp_path, normaliser, eos
):
    base = tiny.base(tmp_path / "base", tiny.model(eos_token_id=1), eos)
    settings = QUICK.model_copy(update={"normaliser": normaliser})
    trained = train_sft(PAIRS, base, tmp_path / "out", settings)
    generator, oracle = HostGenerator.load(trained), tiny.Oracle(trained)
    for query, weights in PAIRS.items():
        best = max(weights, key=weights.get)
        host, log_prob = generator.generate(query).hosts[0]
        assert host == best == oracle.beam(query, 3)[0][0]
        share = weights[best] / sum(weights.values())
        assert torch.tensor(log_prob).exp() == pytest.approx(share, abs=0.15)


def test_a_seed_fixes_the_weights_and_max_steps_stops_early(tmp_path):
    base, steps = tiny.base(tmp_path / "base"), []
    settings = TrainSettings(epochs=9, batch_queries=2, max_steps=4)
    first = train_sft(PAIRS, base, tmp_path / "first", settings, on_step=steps.append)
    second = train_sft(PAIRS, base, tmp_path / "second", settings)
    assert [(step.done, step.total) for step in steps] == [(1, 4), (2, 4), (3, 4), (4, 4)]
    assert first.manifest.hashes == second.manifest.hashes


def test_top_layers_leaves_the_lower_ones_as_they_were(tmp_path):
    before = tiny.model()
    settings = TrainSettings(top_layers=1, epochs=2)
    trained = train_sft(PAIRS, tiny.base(tmp_path / "base", before), tmp_path / "out", settings)
    layers = zip(before.model.layers, tiny.Oracle(trained).model.model.layers, strict=True)
    assert [torch.equal(a.mlp.up_proj.weight, b.mlp.up_proj.weight) for a, b in layers] == [1, 0]


def test_a_model_that_cannot_follow_a_tree_is_refused(tmp_path):
    bloom = tiny.model("bloom")  # its positions come from the mask, not from position ids
    with pytest.raises(InputError, match="bloom model cannot run on token trees"):
        train_sft(PAIRS, tiny.base(tmp_path / "base", bloom), tmp_path / "out")


def test_divergence_is_reported_and_writes_nothing(tmp_path):
    settings = TrainSettings(epochs=20, learning_rate=1e30)
    with pytest.raises(InputError, match="diverged"):
        train_sft(PAIRS, tiny.base(tmp_path / "base"), tmp_path / "out", settings)
    assert [path.name for path in tmp_path.iterdir()] == ["base"]


def test_lost_hosts_and_a_model_that_needs_vllm_are_told_before_training(tmp_path, caplog):
    base = tiny.checkpoint(tmp_path / "base", tiny.model("gpt2"), hosts=["old.example", "cdc.gov"])
    train_sft(PAIRS, base.path, tmp_path / "out", TrainSettings(top_layers=1))
    assert "dropping 1 of the base's hosts, such as old.example" in caplog.text
    assert "cannot run this gpt2 model" in caplog.text
