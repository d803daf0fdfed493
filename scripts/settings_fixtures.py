#!/usr/bin/env python3
"""Writes tests/fixtures/golden/settings.json and the LoRA adapters in tests/fixtures/adapters/.

Each case edits a copy of a tiny checkpoint and records transformers' output for it.
tests/model/test_settings.c applies the same edits.
"""

import json
import shutil
import tempfile
from pathlib import Path

import peft
import safetensors.torch
import torch
from family_fixtures import compute_logits, load_model
from model_fixtures import FIXTURES, Json, subsample_logits, write_golden

TOKENS = [5 + 7 * index % 60 for index in range(40)]
SOURCE_TOKENS = TOKENS[:9:-1]
PROMPT_TOKENS = TOKENS[:6]
NEW_TOKEN_COUNT = 16
SHARED = "shared.weight"
ENCODER_EMBEDDING = "encoder.embed_tokens.weight"
DECODER_EMBEDDING = "decoder.embed_tokens.weight"
LINEAR_ROPE = {"rope_type": "linear", "factor": 3.0}
T5_AS_VERSION_5 = {"tie_word_embeddings": True, "scale_decoder_outputs": False}

# "config" sets keys of config.json, "rename" renames tensors, and "adapter" is a LoraConfig.
LOGIT_CASES: list[Json] = [
    {"model": "gemma", "config": {"hidden_act": "gelu"}},
    {"model": "gemma", "config": {"hidden_act": "gelu_python"}},
    {"model": "gemma2", "config": {"hidden_activation": "gelu"}},
    {"model": "llama3", "config": {"rope_scaling": {}}},
    {"model": "llama3", "config": {"rope_scaling": LINEAR_ROPE}},
    {"model": "llama3", "config": {"rope_theta": 77.0}},
    {"model": "llama3", "config": {"original_max_position_embeddings": 16}},
    {"model": "llama", "config": {"partial_rotary_factor": 0.5, "rope_interleaved": True}},
    {"model": "llama", "config": {"use_bidirectional_attention": True, "hidden_act": "gelu_accurate"}},
    {"model": "llama", "config": {"attention_bias": False}},
    {"model": "mistral", "config": {"attention_bias": True}},
    {"model": "gpt_neo", "config": {"attention_layers": ["local", "global"]}},
    {"model": "gpt_neox", "config": {"head_dim": 32, "rope_theta": 77.0}},
    {"model": "gpt_neox", "rename": {"embed_out.weight": "lm_head.weight"}},
    {"model": "t5", "config": {"num_hidden_layers": 1}},
    {"model": "t5", "config": {"tie_word_embeddings": False}},
    {"model": "t5", "rename": {SHARED: ENCODER_EMBEDDING}},
    {"model": "t5", "rename": {SHARED: "lm_head.weight"}},
    {"model": "flan-t5", "rename": {SHARED: DECODER_EMBEDDING}},
    {"model": "flan-t5", "rename": {SHARED: DECODER_EMBEDDING}, "config": T5_AS_VERSION_5},
    {"model": "gpt2", "adapter": {"r": 2, "target_modules": ["c_attn", "c_fc"], "fan_in_fan_out": True}},
    {
        "model": "gpt_neox",
        "adapter": {"r": 2, "target_modules": "all-linear", "use_rslora": True, "rank_pattern": {"dense": 3}},
    },
    {"model": "flan-t5", "adapter": {"r": 2, "lora_alpha": 3, "target_modules": ["k", "wi_1"]}},
]

GREEDY = {"do_sample": False}
SAMPLING = {"do_sample": True}
# "generation_config" replaces that file of the tiny gpt2, and None removes it.
GENERATION_CASES: list[Json] = [
    {"generation_config": SAMPLING | {"top_p": 0.0}},
    {"generation_config": SAMPLING | {"top_k": 1, "top_p": 1.5, "penalty_alpha": 0.5}},
    {"generation_config": GREEDY | {"min_length": 1, "guidance_scale": 1, "token_healing": False}},
    {"generation_config": GREEDY | {"typical_p": 0.2, "top_h": 0.2, "eta_cutoff": 0.1, "temperature": 9.0}},
    {"generation_config": GREEDY | {"repetition_penalty": 5.0}},
    {"generation_config": GREEDY, "config": {"repetition_penalty": 5.0, "num_beams": 4}},
    {"generation_config": GREEDY, "config": {"eos_token_id": list(range(16))}},
    {"generation_config": None, "config": SAMPLING | {"top_k": 1, "repetition_penalty": 5.0}},
]


def copy_and_edit(case: Json, directory: Path) -> None:
    shutil.copytree(FIXTURES / "models" / case["model"], directory)
    config_path = directory / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | case.get("config", {})))
    weights_path = directory / "model.safetensors"
    tensors = safetensors.torch.load(weights_path.read_bytes())
    renamed = {case.get("rename", {}).get(name, name): tensor for name, tensor in tensors.items()}
    safetensors.torch.save_file(renamed, weights_path, {"format": "pt"})


def write_adapter(case: Json, directory: Path) -> None:
    """Saves a random adapter as a fixture, and copies it beside the weights in `directory`."""
    torch.manual_seed(0)
    model = peft.get_peft_model(load_model(directory).float(), peft.LoraConfig(**case["adapter"]))
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.normal_(0, 0.05)
    model.peft_config["default"].base_model_name_or_path = None
    adapter_directory = FIXTURES / "adapters" / case["model"]
    model.save_pretrained(str(adapter_directory))
    (adapter_directory / "README.md").unlink()
    config_path = adapter_directory / "adapter_config.json"
    config = json.loads(config_path.read_text()) | {"base_model_name_or_path": None}
    config_path.write_text(json.dumps(config, indent=2) + "\n")
    shutil.copytree(adapter_directory, directory, dirs_exist_ok=True)


def run_logit_case(case: Json, directory: Path) -> Json:
    copy_and_edit(case, directory)
    if "adapter" in case:
        write_adapter(case, directory)
    model = load_model(directory)
    logits = compute_logits(model, TOKENS, SOURCE_TOKENS)
    source = {"source": SOURCE_TOKENS} if model.config.is_encoder_decoder else {}
    return case | source | {"tokens": TOKENS} | subsample_logits(logits, 100)


def run_generation_case(case: Json, directory: Path) -> Json:
    case = {"model": "gpt2"} | case
    copy_and_edit(case, directory)
    path = directory / "generation_config.json"
    path.unlink()
    if case["generation_config"] is not None:
        path.write_text(json.dumps(case["generation_config"]))
    output = load_model(directory).generate(torch.tensor([PROMPT_TOKENS]), max_new_tokens=NEW_TOKEN_COUNT)
    return case | {"prompt": PROMPT_TOKENS, "tokens": output[0, len(PROMPT_TOKENS) :].tolist()}


def main() -> None:
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as root:
        logits = [run_logit_case(case, Path(root, f"logits{i}")) for i, case in enumerate(LOGIT_CASES)]
        tokens = [
            run_generation_case(case, Path(root, f"text{i}")) for i, case in enumerate(GENERATION_CASES)
        ]
    write_golden("settings", {"logit_cases": logits, "generation_cases": tokens})


if __name__ == "__main__":
    main()
