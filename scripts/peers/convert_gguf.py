"""Writes a GPT-2 or LLaMA checkpoint that has a byte-level BPE tokenizer as float32 GGUF."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (registers bfloat16 with NumPy)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from peers.runner import Json

ARCHITECTURES = {"gpt2": gguf.MODEL_ARCH.GPT2, "llama": gguf.MODEL_ARCH.LLAMA}
PRE_TOKENIZERS = {"gpt2": "gpt-2", "llama": "smollm"}


def read_config(directory: Path) -> Json:
    """Returns config.json, with LLaMA's key names for both families."""
    config: Json = json.loads((directory / "config.json").read_text(encoding="utf-8"))
    if config["model_type"] not in ARCHITECTURES:
        raise ValueError(f"model_type is {config['model_type']}, but must be {' or '.join(ARCHITECTURES)}")
    if config["model_type"] == "gpt2":
        config |= {
            "max_position_embeddings": config["n_positions"],
            "hidden_size": config["n_embd"],
            "intermediate_size": config.get("n_inner") or 4 * config["n_embd"],
            "num_hidden_layers": config["n_layer"],
            "num_attention_heads": config["n_head"],
        }
    config |= config.get("rope_parameters") or {}
    if config.get("rope_scaling") or config.get("rope_type", "default") != "default":
        raise ValueError("this benchmark does not convert scaled rotary positions")
    head_count = config["num_attention_heads"]
    return {"num_key_value_heads": head_count, "head_dim": config["hidden_size"] // head_count} | config


def write_tokenizer(writer: gguf.GGUFWriter, directory: Path, config: Json) -> None:
    tokenizer = json.loads((directory / "tokenizer.json").read_text(encoding="utf-8"))
    tokens = [f"[PAD{index}]" for index in range(config["vocab_size"])]
    types = [gguf.TokenType.UNUSED] * len(tokens)
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index], types[index] = text, gguf.TokenType.NORMAL
    for token in tokenizer["added_tokens"]:
        tokens[token["id"]], types[token["id"]] = token["content"], gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(PRE_TOKENIZERS[config["model_type"]])
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    gguf.SpecialVocab(directory, load_merges=True).add_to_gguf(writer, quiet=True)


def read_tensors(directory: Path, config: Json) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yields each parameter with GGUF's name and layout."""
    family = config["model_type"]
    names = gguf.get_tensor_name_map(ARCHITECTURES[family], config["num_hidden_layers"])
    for path in sorted(directory.glob("*.safetensors")):
        checkpoint = safe_open(path, "numpy")
        for source in checkpoint.keys():  # noqa: SIM118 (not a dict)
            if source.endswith((".attn.bias", ".attn.masked_bias")):  # GPT-2's causal mask
                continue
            name = names.get_name(source, try_suffixes=(".weight", ".bias"))
            if name is None:
                raise ValueError(f"GGUF has no name for {source}")
            tensor = checkpoint.get_tensor(source)
            if family == "gpt2" and name.startswith("blk."):
                tensor = tensor.T
            if ".attn_q." in name or ".attn_k." in name:  # GGUF rotates adjacent pairs
                halves = tensor.reshape(-1, 2, config["head_dim"] // 2, *tensor.shape[1:])
                tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
            yield name, np.ascontiguousarray(tensor, np.float32)


def convert_checkpoint(directory: str, is_tied: bool, output: str) -> Json:
    config = read_config(Path(directory))
    writer = gguf.GGUFWriter(output, config["model_type"])
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    if config["model_type"] == "gpt2":
        writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    else:
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])
    write_tokenizer(writer, Path(directory), config)
    tensors = dict(read_tensors(Path(directory), config))
    if not is_tied:
        tensors.setdefault("output.weight", tensors["token_embd.weight"])
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {}
