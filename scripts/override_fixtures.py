#!/usr/bin/env python3
"""Writes tests/fixtures/golden/overrides.json: float64 logits with per-layer overrides and other norms."""

from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import torch
from model_fixtures import (
    FIXTURES,
    Json,
    compute_logits,
    draw_tokens,
    load_model,
    subsample_logits,
    write_golden,
)
from reference_gpt2 import ReferenceGpt2
from torch import Tensor

WIRINGS = ("pre", "post", "parallel", "sandwich", "after", "deepnorm")
OVERRIDES = [
    *(f"wiring@0={first},wiring@1={second}" for first, second in permutations(WIRINGS, 2)),
    *(f"wiring={wiring},norm={norm}" for wiring in WIRINGS for norm in ("none", "dyt")),
    "wiring@0=post,norm@1=none",
    "wiring@0=post,norm@0=none",
    "norm=rms,norm@0=dyt,beta@1=off",
    "eps@1=0.1,beta=off,beta@0=on",
    "wiring@0-1=post,wiring@1=after",
    "wiring@0=post,wiring=after",
    "qk_norm=on",
    "qk_norm=projection,eps@0=0.1",
    "qk_norm=on,norm=dyt",
]


@dataclass(frozen=True)
class OverriddenGpt2(ReferenceGpt2):
    qk_norm: str = "off"
    layer_settings: tuple[Json, ...] = ()

    def standardize(self, x: Tensor) -> Tensor:
        if self.norm == "dyt":  # Zhu et al. 2025
            return torch.tanh(0.5 * x)
        return x if self.norm == "none" else super().standardize(x)

    def normalize(self, x: Tensor, name: str) -> Tensor:
        return x if self.norm == "none" else super().normalize(x, name)

    def linear(self, x: Tensor, name: str) -> Tensor:
        output = super().linear(x, name)
        if self.qk_norm == "off" or not name.endswith("c_attn"):
            return output
        groups = output.view(len(x), 3, self.heads if self.qk_norm == "on" else 1, -1)
        query_key = groups[:, :2] / torch.sqrt(groups[:, :2].square().mean(-1, keepdim=True) + self.eps)
        return torch.cat([query_key, groups[:, 2:]], 1).flatten(1)

    def block(self, x: Tensor, block: str) -> Tensor:
        layer = replace(self, **self.layer_settings[int(block.removeprefix("h."))])
        return ReferenceGpt2.block(layer, x, block)


def create_reference(weights: dict[str, Tensor], config: Any, changes: str) -> OverriddenGpt2:  # noqa: ANN401
    settings: Json = {}
    layer_settings: tuple[Json, ...] = tuple({} for _ in range(config.n_layer))
    for change in changes.split(","):
        target, text = change.split("=")
        key, _, layer_range = target.partition("@")
        value = float(text) if key == "eps" else text == "on" if key in ("beta", "final_norm") else text
        bounds = [int(bound) for bound in layer_range.split("-") if bound]
        for updated in layer_settings[bounds[0] : bounds[-1] + 1] if bounds else (settings, *layer_settings):
            updated[key] = value
    return OverriddenGpt2(weights, config.n_layer, config.n_head, layer_settings=layer_settings, **settings)


def create_case(model: str, changes: str, logits: Tensor) -> Json:
    return {"model": model, "changes": changes} | subsample_logits(logits, 20)


def main() -> None:
    torch.set_grad_enabled(False)
    model = load_model(FIXTURES / "models/gpt2")
    tokens = [token % 67 for token in draw_tokens(model, 35)]
    weights = model.transformer.state_dict()
    cases = [
        create_case("gpt2", text, create_reference(weights, model.config, text).logits(tokens))
        for text in OVERRIDES
    ]
    model = load_model(FIXTURES / "models/qwen3")
    for layer in model.model.layers:
        layer.self_attn.q_norm = layer.self_attn.k_norm = torch.nn.Identity()
    cases.append(create_case("qwen3", "qk_norm=off", compute_logits(model, tokens)))
    write_golden("overrides", {"tokens": tokens, "cases": cases})


if __name__ == "__main__":
    main()
