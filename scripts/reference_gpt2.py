"""The reference for spec overrides: GPT-2's weights under other wirings and norms, from the equations."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class ReferenceGpt2:
    weights: dict[str, Tensor]  # the state dict of a transformers GPT2Model
    layers: int
    heads: int
    wiring: str = "pre"
    norm: str = "layer"
    final_norm: bool = True
    beta: bool = True
    eps: float = 1e-5

    def standardize(self, x: Tensor) -> Tensor:
        if self.norm == "layer":
            x = x - x.mean(-1, keepdim=True)
        return x / torch.sqrt(x.square().mean(-1, keepdim=True) + self.eps)

    def normalize(self, x: Tensor, name: str) -> Tensor:
        scaled = self.standardize(x) * self.weights[f"{name}.weight"]
        return scaled + self.weights[f"{name}.bias"] if self.beta else scaled

    def linear(self, x: Tensor, name: str) -> Tensor:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def attention(self, x: Tensor, block: str) -> Tensor:
        fused = self.linear(x, f"{block}.attn.c_attn")
        query, key, value = fused.view(len(x), 3, self.heads, -1).permute(1, 2, 0, 3)
        scores = query @ key.mT / math.sqrt(query.shape[-1])
        causal_mask = torch.ones(len(x), len(x), dtype=torch.bool).triu(1)
        attended = scores.masked_fill(causal_mask, -math.inf).softmax(-1) @ value
        return self.linear(attended.transpose(0, 1).flatten(1), f"{block}.attn.c_proj")

    def ffn(self, x: Tensor, block: str) -> Tensor:
        hidden = functional.gelu(self.linear(x, f"{block}.mlp.c_fc"), approximate="tanh")
        return self.linear(hidden, f"{block}.mlp.c_proj")

    def block(self, x: Tensor, block: str) -> Tensor:
        sublayers = [(self.attention, f"{block}.ln_1"), (self.ffn, f"{block}.ln_2")]
        if self.wiring == "parallel":
            return x + sum(sublayer(self.normalize(x, norm), block) for sublayer, norm in sublayers)
        for sublayer, norm in sublayers:
            match self.wiring:
                case "pre":
                    x = x + sublayer(self.normalize(x, norm), block)
                case "post":
                    x = self.normalize(x + sublayer(x, block), norm)
                case "deepnorm":
                    x = self.normalize((2 * self.layers) ** 0.25 * x + sublayer(x, block), norm)
                case "after":
                    x = x + self.normalize(sublayer(x, block), norm)
                case "sandwich":  # GPT-2 has no gamma or beta for the second norm
                    x = x + self.standardize(sublayer(self.normalize(x, norm), block))
                case _:
                    raise ValueError(f"unknown wiring {self.wiring}")
        return x

    def logits(self, tokens: list[int]) -> Tensor:
        x = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][: len(tokens)]
        for layer in range(self.layers):
            x = self.block(x, f"h.{layer}")
        if self.final_norm:
            x = self.normalize(x, "ln_f")
        return x @ self.weights["wte.weight"].T
