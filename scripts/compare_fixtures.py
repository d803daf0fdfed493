#!/usr/bin/env python3
"""Golden values for `prenorm compare`, from PyTorch in float64.

scripts/compare_fixtures.py write          writes tests/fixtures/golden/compare.json
scripts/compare_fixtures.py check DUMP ID  compares a --dump file with transformers' hidden states
"""

import argparse
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from reference_gpt2 import ReferenceGpt2
from safetensors.torch import load_file
from torch import Tensor

Json = dict[str, Any]
Model = Any  # a GPT2LMHeadModel

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
TINY_GPT2 = FIXTURES / "models" / "gpt2"
TEXT = "The norm follows the sum, and the stream is normalized again and again in each layer."
WINDOW_LENGTH = 12
LENS_POSITION_COUNT = 4
OVERRIDES: dict[str, Json] = {
    "wiring=pre": {},
    "wiring=post": {"wiring": "post"},
    "eps=1.6e-5": {"eps": 1.6e-5},
}


@dataclass(frozen=True)
class TracedGpt2(ReferenceGpt2):
    """Records its intermediate activations."""

    streams: list[Tensor] = field(default_factory=list)
    updates: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # a sublayer's input and output
    norm_inputs: dict[str, Tensor] = field(default_factory=dict)

    def normalize(self, x: Tensor, name: str) -> Tensor:
        self.norm_inputs[name] = x
        return super().normalize(x, name)

    def attention(self, x: Tensor, block: str) -> Tensor:
        self.updates.append((x, super().attention(x, block)))
        return self.updates[-1][1]

    def ffn(self, x: Tensor, block: str) -> Tensor:
        self.updates.append((x, super().ffn(x, block)))
        return self.updates[-1][1]

    def block(self, x: Tensor, block: str) -> Tensor:
        self.streams.append(super().block(x, block))
        return self.streams[-1]


def load_model(source: str | Path) -> Model:
    return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float64)


def round_values(tensor: Tensor) -> list[float]:
    return [round(x, 7) for x in tensor.tolist()]


def compute_rms(x: Tensor) -> Tensor:
    return x.square().mean(-1).sqrt()


def compute_angular_distance(a: Tensor, b: Tensor) -> Tensor:
    return torch.cosine_similarity(a, b, dim=-1).clamp(-1, 1).acos() / math.pi


def compute_kl_divergence(p: Tensor, q: Tensor) -> Tensor:
    return (p.softmax(-1) * (p.log_softmax(-1) - q.log_softmax(-1))).sum(-1)


def run_window(model: Model, overrides: Json, tokens: list[int]) -> dict[str, Tensor]:
    """Each tensor has the tokens on its first axis, and the layers, if any, on its second."""
    run = TracedGpt2(model.transformer.state_dict(), model.config.n_layer, model.config.n_head, **overrides)
    logits = run.logits(tokens)
    is_post_norm = run.wiring == "post"
    norms = [run.norm_inputs[f"h.{layer}.ln_{i}"] for layer in range(run.layers) for i in (1, 2)]
    skips = [x for x, _ in run.updates] if is_post_norm else norms
    ratios = [
        compute_rms(update) / compute_rms(skip) for (_, update), skip in zip(run.updates, skips, strict=True)
    ]
    streams = torch.stack(run.streams, 1)
    return {
        "logits": logits,
        "streams": streams,
        "sums": torch.stack(norms[1::2], 1) if is_post_norm else streams,
        "ratios": torch.stack(ratios, 1).view(-1, run.layers, 2),
        "lens": run.normalize(streams, "ln_f") @ run.weights["wte.weight"].T,
        "first": torch.arange(len(tokens)) == 0,
    }


def run_text(model: Model, overrides: Json, tokens: list[int]) -> dict[str, Tensor]:
    windows = [
        tokens[start : start + WINDOW_LENGTH] for start in range(0, len(tokens) - 1, WINDOW_LENGTH - 1)
    ]
    runs = [run_window(model, overrides, rows) for rows in [w[:-1] for w in windows[:-1]] + windows[-1:]]
    return {key: torch.cat([run[key] for run in runs]) for key in runs[0]}


def summarize_run(run: dict[str, Tensor], baseline: dict[str, Tensor], tokens: list[int]) -> Json:
    logits, baseline_logits, is_not_first = run["logits"][:-1], baseline["logits"][:-1], ~run["first"]
    streams = run["streams"][is_not_first]
    lens = run["lens"][[(i + 1) * len(tokens) // LENS_POSITION_COUNT - 1 for i in range(LENS_POSITION_COUNT)]]
    by_layer = {
        "residual_rms": compute_rms(streams),
        "first_token_rms": compute_rms(run["streams"][run["first"]]),
        "sum_rms": compute_rms(run["sums"][is_not_first]),
        "update_ratio": run["ratios"][is_not_first].mean(-1),
        "next_distance": compute_angular_distance(streams[:, :-1], streams[:, 1:]),
        "baseline_distance": compute_angular_distance(streams, baseline["streams"][is_not_first]),
        "lens_kl": compute_kl_divergence(lens[:, -1:], lens),
        "lens_agreement": (lens.argmax(-1) == lens[:, -1:].argmax(-1)).double(),
    }
    return {
        "perplexity": math.exp(torch.nn.functional.cross_entropy(logits, torch.tensor(tokens[1:]))),
        "kl": float(compute_kl_divergence(baseline_logits, logits).mean()),
        "top1_agreement": float((logits.argmax(-1) == baseline_logits.argmax(-1)).double().mean()),
        "layers": {key: round_values(values.mean(0)) for key, values in by_layer.items()},
    }


def collect_activations(model: Model, tokens: list[int]) -> dict[str, Tensor]:
    """The activations of transformers' GPT-2, under TransformerLens's names."""
    inputs: dict[str, Tensor] = {}
    for name, module in model.transformer.named_modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.register_forward_pre_hook(lambda _, x, name=name: inputs.__setitem__(name, x[0]))
    hidden = model(torch.tensor([tokens]), output_hidden_states=True).hidden_states
    hidden = [*hidden[:-1], inputs["ln_f"]]  # transformers' last has been through the final norm

    def compute_scale(name: str) -> Tensor:
        variance = inputs[name].var(-1, correction=0, keepdim=True)
        scales: Tensor = (variance + model.config.layer_norm_epsilon).sqrt()
        return scales

    tensors = {"ln_final.hook_scale": compute_scale("ln_f")}
    for layer in range(model.config.n_layer):
        tensors |= {
            f"blocks.{layer}.hook_resid_pre": hidden[layer],
            f"blocks.{layer}.hook_resid_mid": inputs[f"h.{layer}.ln_2"],
            f"blocks.{layer}.hook_resid_post": hidden[layer + 1],
            f"blocks.{layer}.ln1.hook_scale": compute_scale(f"h.{layer}.ln_1"),
            f"blocks.{layer}.ln2.hook_scale": compute_scale(f"h.{layer}.ln_2"),
        }
    return tensors


def write_golden() -> None:
    model = load_model(TINY_GPT2)
    tokens = transformers.AutoTokenizer.from_pretrained(TINY_GPT2)(TEXT)["input_ids"]
    baseline = run_text(model, {}, tokens)
    models = {
        name: summarize_run(run_text(model, overrides, tokens), baseline, tokens)
        for name, overrides in OVERRIDES.items()
    }
    lens = [
        {
            "token": logits.argmax(-1).tolist(),
            "probability": round_values(logits.softmax(-1).amax(-1)),
            "kl": round_values(compute_kl_divergence(logits[-1:], logits)),
        }
        for logits in baseline["lens"]
    ]
    golden = {"text": TEXT, "window": str(WINDOW_LENGTH), "models": models, "lens": lens}
    (FIXTURES / "golden" / "compare.json").write_text(json.dumps(golden, separators=(",", ":")) + "\n")


def check_dump(path: str, source: str) -> None:
    dump = load_file(path)
    expected = collect_activations(load_model(source), dump["tokens"][0].tolist())
    for name, tensor in expected.items():
        torch.testing.assert_close(dump[name].double(), tensor, atol=1e-3, rtol=1e-4, msg=f"{name} differs")
    print(f"{len(expected)} tensors match")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("write")
    check_parser = actions.add_parser("check")
    check_parser.add_argument("dump")
    check_parser.add_argument("source", help="a GPT-2 checkpoint's directory or hub id")
    arguments = parser.parse_args()
    with torch.no_grad():
        if arguments.action == "write":
            write_golden()
        else:
            check_dump(arguments.dump, arguments.source)


if __name__ == "__main__":
    main()
