import json

import pytest
import torch
from safetensors.torch import save_file
from transformers import CLIPVisionConfig, LlavaConfig, LlavaForConditionalGeneration

from authgr.engines.generator import HostGenerator
from authgr.trainer.pack import pack
from authgr.trainer.settings import SftSettings
from tests import tiny
from tests.trainer import runs

ROW = torch.tensor([[5, 6, 7, 8]])


@pytest.mark.parametrize("tied", [True, False])
def test_the_papers_kind_of_checkpoint_gives_its_text_model_and_runs_no_code(tmp_path, tied):
    text = tiny.model(tie_word_embeddings=tied)
    folder = tiny.base(tmp_path / "base", text)
    weights = {f"language_model.{name}": x.clone() for name, x in runs.weights(folder).items()}
    save_file(weights | {"vision_model.norm.weight": torch.ones(3)}, folder / "model.safetensors")
    config = {"model_type": "hyperclovax_vlm", "auto_map": {"AutoConfig": "custom.Config"}}
    config["language_config"] = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "custom.py").write_text("raise SystemExit('remote code ran')")

    packed = pack(folder, tiny.HOSTS, tmp_path / "packed")
    assert torch.equal(tiny.Oracle(packed).model(ROW).logits, text(ROW).logits)
    trained = runs.run(tmp_path / "sft", SftSettings(), base=folder)
    assert len(HostGenerator.load(trained).generate("flu").hosts) == 10


def test_so_does_one_that_transformers_saved(tmp_path):
    vision = CLIPVisionConfig(hidden_size=8, num_attention_heads=1, num_hidden_layers=1)
    text = tiny.model(tie_word_embeddings=False).config
    whole = LlavaForConditionalGeneration(LlavaConfig(vision_config=vision, text_config=text))
    packed = pack(tiny.base(tmp_path / "base", whole), tiny.HOSTS, tmp_path / "packed")
    torch.testing.assert_close(tiny.Oracle(packed).model(ROW).logits, whole(ROW).logits)
