"""Writes tests/fixtures/golden/gradients.json: per-layer gradient norms from autograd, in float64."""

import json
import re
from pathlib import Path

import torch
import transformers
from override_fixtures import OVERRIDES, create_reference
from torch import Tensor
from torch.nn import functional

FIXTURES = Path(__file__).parent.parent / "tests/fixtures"
TOKENS = [3 + (37 * index + 11) % 53 for index in range(39)]
CHECKPOINTS = "gpt2-options openai-gpt gpt_neo gpt_neox opt opt-post bloom llama llama3 mistral gemma gemma2"
CHECKPOINTS += " qwen2 qwen3 olmo2 gemma3"
GPT2_CHANGES = [
    *(f"wiring={wiring}" for wiring in ("pre", "post", "deepnorm", "parallel", "after", "sandwich")),
    "wiring=post,final_norm=off",
    "norm=rms,beta=off",
]
PARAMETER_GROUPS = {
    "total": r"",
    "attention": r"\.(attn|self_attn|attention|self_attention)\.(?!._norm)",
    "ffn": r"\.(mlp|fc1|fc2)\.",
    "ffn_output": r"\.(mlp\.c_proj|fc2|dense_4h_to_h|down_proj)\.weight",
}


def measure_gradients(
    logits: Tensor, parameters: dict[str, Tensor], layer_count: int
) -> list[dict[str, float]]:
    """Backpropagates the next-token loss, and returns each parameter group's gradient norm for each layer."""
    torch.autograd.backward(functional.cross_entropy(logits, torch.tensor(TOKENS[1:])))
    squares = {name: float(p.grad.square().sum()) for name, p in parameters.items() if p.grad is not None}
    return [
        {
            group: sum(s for name, s in squares.items() if f".{index}." in name and re.search(pattern, name))
            ** 0.5
            for group, pattern in PARAMETER_GROUPS.items()
        }
        for index in range(layer_count)
    ]


def load_model(name: str) -> transformers.PreTrainedModel:
    return transformers.AutoModelForCausalLM.from_pretrained(
        FIXTURES / "models" / name, dtype=torch.float64, attn_implementation="eager"
    )


def main() -> None:
    cases = []
    for name in CHECKPOINTS.split():
        model = load_model(name)
        logits = model(torch.tensor([TOKENS[:-1]])).logits[0].double()
        layers = measure_gradients(logits, dict(model.named_parameters()), model.config.num_hidden_layers)
        cases.append({"model": name, "changes": "", "layers": layers})
    for changes in GPT2_CHANGES + OVERRIDES:
        model = load_model("gpt2")
        weights: dict[str, Tensor] = dict(model.base_model.named_parameters())
        reference = create_reference(weights, model.config, changes)
        layers = measure_gradients(reference.logits(TOKENS[:-1]), weights, model.config.n_layer)
        cases.append({"model": "gpt2", "changes": changes, "layers": layers})
    (FIXTURES / "golden/gradients.json").write_text(json.dumps({"tokens": TOKENS, "cases": cases}) + "\n")


if __name__ == "__main__":
    main()
