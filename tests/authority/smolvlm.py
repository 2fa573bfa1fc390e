"""SmolVLM as llama.cpp reads it: one GGUF file for the language model and one for its eyes.

To be quick on one core, its matrices take 8 bits and it sees pictures at half their usual width.
"""

import json
import os
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
from huggingface_hub import snapshot_download
from safetensors import safe_open

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
CACHE = Path(os.getenv("CI_TOOLS") or Path.home() / ".cache/authgr-tools") / "smolvlm-gguf-1"
TEXT, VISION = CACHE / "text.gguf", CACHE / "vision.gguf"
POSITIONS = "v.position_embd.weight"
Q8 = gguf.GGMLQuantizationType.Q8_0

# GGUF's key for each of transformers' settings
LLAMA = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "rope.dimension_count": "head_dim",
}
CLIP = {
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.layer_norm_epsilon": "layer_norm_eps",
    "patch_size": "patch_size",
}


def download():
    return Path(snapshot_download(NAME, allow_patterns=["*.json", "model.safetensors"]))


def convert(source):
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(source)
    CACHE.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=CACHE.parent) as scratch:
        folder = Path(scratch, "files")
        folder.mkdir()
        with safe_open(source / "model.safetensors", "pt") as weights:
            write(folder / TEXT.name, "llama", *language_model(source, config.text_config, weights))
            write(folder / VISION.name, "clip", *eyes(config, weights))
        folder.rename(CACHE)


def language_model(source, config, weights):
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | special
    tokens = sorted(ids, key=ids.get)
    merges = tokenizer["model"]["merges"]
    template = json.loads((source / "chat_template.json").read_bytes())["chat_template"]
    kinds = (gguf.TokenType.NORMAL, gguf.TokenType.CONTROL)
    keys = {f"llama.{key}": getattr(config, name) for key, name in LLAMA.items()} | {
        "llama.rope.freq_base": float(config.rope_parameters["rope_theta"]),
        "tokenizer.chat_template": template,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [int(kinds[token in special]) for token in tokens],
        "tokenizer.ggml.merges": [" ".join(m) if isinstance(m, list) else m for m in merges],
        "tokenizer.ggml.bos_token_id": ids["<|im_start|>"],
        "tokenizer.ggml.eos_token_id": ids["<end_of_utterance>"],
        "tokenizer.ggml.add_bos_token": False,
    }
    tensors = renamed(weights, gguf.MODEL_ARCH.LLAMA, config, ("model.text_model.", "lm_head."))
    for name, tensor in tensors.items():
        if name.endswith(("attn_q.weight", "attn_k.weight")):  # it rotates neighbours, not halves
            halves = tensor.unflatten(0, (-1, 2, config.head_dim // 2))
            tensors[name] = halves.transpose(1, 2).flatten(0, 2)
    return keys, tensors


def eyes(config, weights):
    vision = config.vision_config
    keys = {f"clip.vision.{key}": getattr(vision, name) for key, name in CLIP.items()} | {
        "clip.has_vision_encoder": True,
        "clip.projector_type": "idefics3",
        "clip.use_gelu": True,
        "clip.vision.image_size": vision.image_size // 2,
        "clip.vision.projection_dim": config.text_config.hidden_size,
        "clip.vision.projector.scale_factor": config.scale_factor,
        "clip.vision.image_mean": [0.5, 0.5, 0.5],
        "clip.vision.image_std": [0.5, 0.5, 0.5],
    }
    parts = ("model.vision_model.", "model.connector.")
    tensors = renamed(weights, gguf.MODEL_ARCH.MMPROJ, vision, parts)
    grid = tensors[POSITIONS].unflatten(0, (vision.image_size // vision.patch_size, -1))
    return keys, tensors | {POSITIONS: grid[::2, ::2].flatten(0, 1)}


def renamed(weights, architecture, config, parts):
    names = gguf.TensorNameMap(architecture, config.num_hidden_layers)
    theirs = [name for name in weights.offset_keys() if name.startswith(parts)]
    ours = [names.get_name(n.replace(".text_model", ""), (".weight", ".bias")) for n in theirs]
    return dict(zip(ours, map(weights.get_tensor, theirs), strict=True))


def write(path, architecture, keys, tensors):
    with closing(gguf.GGUFWriter(path, architecture)) as writer:
        for key, value in keys.items():
            whole = type(value) is int
            kind = gguf.GGUFValueType.UINT32 if whole else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
        for name, tensor in tensors.items():
            values = tensor.float().numpy()
            if values.ndim == 2 and name != POSITIONS:
                writer.add_tensor(name, gguf.quantize(values, Q8), raw_dtype=Q8)
            else:
                writer.add_tensor(name, values)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
