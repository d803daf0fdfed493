#!/usr/bin/env python3
"""Writes tests/fixtures/golden/compare_dump.json: the reference for `prenorm compare --dump`.

The names and values are those of TransformerLens's run_with_cache on the tiny checkpoints. Run this in its
own environment (pip install transformer-lens==4.5.0), because that package pins an older transformers.
"""

import json
import re
from pathlib import Path

import torch
import transformers
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.model_bridge.generalized_components import NormalizationBridge

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
CHECKPOINTS = "gpt2 openai-gpt bert bloom t5 llama gemma2 gpt_neo gpt_neox opt olmo2 qwen3"
TOKENS = [3, 5, 8, 13, 21, 34, 55]
SAMPLE_COUNT = 5
HOOK_PATTERN = re.compile(
    r"hook_resid_(pre|mid|mid2|post)$|(ln\d|ln_final|embed_ln)\.hook_(scale|in|normalized|out)$"
    r"|(_post|[qk]_norm)\.hook_scale$|\d\.hook_(attn|mlp)_out$"
    r"|attn\.hook_([qkvz]|rot_[qk]|[qk]_normed|pattern)$|mlp\.hook_post$"
)


def subsample_tensor(tensor: torch.Tensor) -> dict[str, object]:
    step = max(tensor.numel() // SAMPLE_COUNT - 1, 1) | 1
    values = [float(f"{x:.6g}") for x in tensor.flatten()[::step].tolist()]
    return {"shape": list(tensor.shape), "step": step, "values": values}


def run_checkpoint(name: str) -> dict[str, object]:
    directory = str(FIXTURES / "models" / name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(FIXTURES / "models" / "gpt2")
    model = TransformerBridge.boot_transformers(directory, tokenizer=tokenizer, device="cpu")
    arguments = {}
    if name == "t5":
        arguments["decoder_input_ids"] = torch.tensor([[0, *TOKENS[:-1]]])
        for module in model.modules():  # otherwise hook_scale is centered, unlike the norm that T5 applies
            if isinstance(module, NormalizationBridge):
                module.config.uses_rms_norm = True
    _, cache = model.run_with_cache(torch.tensor([TOKENS]), **arguments)
    tensors = {hook: cache[hook] for hook in sorted(cache) if HOOK_PATTERN.search(hook)}
    for hook in list(tensors):
        if name == "bert" and hook.startswith("ln_final"):  # the masked-LM head's norm
            del tensors[hook]
        elif name == "bert" and hook.endswith("hook_resid_mid"):  # an alias of the sum after the FFN
            tensors[hook] = cache[hook.replace("hook_resid_mid", "ln1.hook_out")]
        elif name == "bert" and hook.endswith("hook_attn_out"):  # an alias of the output projection's input
            tensors[hook] = cache[hook.replace("hook_attn_out", "attn.o.hook_out")]
        elif name == "gpt_neox" and hook.endswith(("hook_attn_out", "hook_mlp_out")):  # prenorm has their sum
            del tensors[hook]
        elif tensors[hook].ndim == 2:  # OPT flattens the batch dimension
            tensors[hook] = tensors[hook][None]
    return {hook: subsample_tensor(tensor) for hook, tensor in tensors.items()}


def main() -> None:
    with torch.no_grad():
        golden = {
            "text": " ".join(map(str, TOKENS)),
            "models": {x: run_checkpoint(x) for x in CHECKPOINTS.split()},
        }
    (FIXTURES / "golden" / "compare_dump.json").write_text(json.dumps(golden, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
