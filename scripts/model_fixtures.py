#!/usr/bin/env python3
"""Writes the tiny checkpoints in tests/fixtures/models/ and the golden values in tests/fixtures/golden/.

    scripts/model_fixtures.py tiny [NAME...]
    scripts/model_fixtures.py real ../shared/data/wikitext2-test.txt

Golden values come from PyTorch in float64 with eager attention. tests/support/golden.h describes them.
"""

import argparse
import json
import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from reference_gpt2 import ReferenceGpt2
from torch import Tensor

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
TOLERANCE = 1e-4  # of logits in the C tests
GOLDEN_LOGIT_COUNT = 400  # approximately, for each run
PROMPT_TOKEN_COUNT = 8
GREEDY_TOKEN_COUNT = 24

Json = dict[str, Any]
Model = Any  # a transformers model
CausalModel: Any = transformers.AutoModelForCausalLM
Logits = Callable[[list[int]], Tensor]


def train_byte_level_tokenizer() -> transformers.GPT2Tokenizer:
    """300 tokens: the bytes, 43 merges and <|endoftext|>."""
    corpus = (
        "The secret of a stable Transformer is the norm that stands in front of each layer. In the other "
        "wiring the norm follows the sum, and the stream is normalized again and again. Hello world, and "
        "hello to the tokens in the text that it is reading."
    )
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator([corpus], vocab_size=299, min_frequency=1, show_progress=False)
    bpe = json.loads(trained.to_str())["model"]
    merges: list[Any] = [tuple(pair) for pair in bpe["merges"]]
    return transformers.GPT2Tokenizer(vocab=bpe["vocab"] | {"<|endoftext|>": 299}, merges=merges)


def save_tokenizer(model: Model, directory: Path) -> None:
    train_byte_level_tokenizer().save_pretrained(directory)


def fine_tune(model: Model, directory: Path) -> None:
    """Adds two tokens, pads the embedding past them, and sets its own EOS token and sampling."""
    tokenizer = train_byte_level_tokenizer()
    tokenizer.add_tokens(["<|user|>"])
    tokenizer.add_special_tokens({"eos_token": "<|end|>"})
    tokenizer.save_pretrained(directory)
    model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=16, mean_resizing=False)
    with torch.no_grad():
        embedding = model.get_input_embeddings().weight
        # The EOS token outscores a token of the greedy continuation, so that generation reaches it.
        continuation = decode_greedily(model, draw_tokens(model)[:PROMPT_TOKEN_COUNT])
        embedding[tokenizer.eos_token_id] = 1.02 * embedding[list(dict.fromkeys(continuation))[3]]
    model.generation_config.update(
        eos_token_id=[tokenizer.eos_token_id], do_sample=True, temperature=0.6, top_p=0.9
    )


@dataclass(frozen=True)
class FixtureModelConfig:
    model_type: str
    config: Json
    config_mutations: list[Json] = field(default_factory=list)  # the golden logits must detect each
    dtype: torch.dtype = torch.float32
    shard_size: str = "1GB"
    postprocess: Callable[[Model, Path], None] | None = None


def create_gpt2_config(**changes: object) -> Json:
    config: Json = {"n_embd": 16, "n_head": 2, "n_layer": 2, "n_positions": 40, "vocab_size": 67} | changes
    return config | dict.fromkeys(["bos_token_id", "eos_token_id"], config["vocab_size"] - 1)


GPT2_MUTATIONS: list[Json] = [{"activation_function": "gelu"}, {"layer_norm_epsilon": 1e-6}]
FIXTURE_MODELS = {
    "gpt2": FixtureModelConfig(
        "gpt2",
        create_gpt2_config(n_embd=48, n_head=3, n_positions=160, vocab_size=300),
        GPT2_MUTATIONS,
        postprocess=save_tokenizer,
    ),
    "gpt2-f16": FixtureModelConfig("gpt2", create_gpt2_config(), GPT2_MUTATIONS, dtype=torch.float16),
    "gpt2-bf16": FixtureModelConfig("gpt2", create_gpt2_config(), GPT2_MUTATIONS, dtype=torch.bfloat16),
    "gpt2-sharded": FixtureModelConfig(
        "gpt2", create_gpt2_config(n_inner=20, tie_word_embeddings=False), shard_size="10KB"
    ),
    "gpt2-options": FixtureModelConfig(
        "gpt2",
        create_gpt2_config(
            n_layer=3,
            n_inner=27,
            activation_function="gelu",
            layer_norm_epsilon=1e-3,
            scale_attn_weights=False,
            scale_attn_by_inverse_layer_idx=True,
        ),
        [
            {"activation_function": "gelu_new"},
            {"layer_norm_epsilon": 1e-5},
            {"scale_attn_weights": True},
            {"scale_attn_by_inverse_layer_idx": False},
        ],
    ),
    "gpt2-finetune": FixtureModelConfig(
        "gpt2", create_gpt2_config(n_inner=16, vocab_size=300), postprocess=fine_tune
    ),
    "openai-gpt": FixtureModelConfig(
        "openai-gpt",
        {"n_embd": 16, "n_head": 2, "n_layer": 2, "n_positions": 40, "vocab_size": 67},
        [{"afn": "relu"}, {"layer_norm_epsilon": 1e-3}],
    ),
}

# Changes to the spec of the tiny gpt2, and the same in ReferenceGpt2's terms.
CHANGES: dict[str, Json] = {
    "wiring=pre": {},
    "wiring=post": {"wiring": "post"},
    "wiring=post,final_norm=off": {"wiring": "post", "final_norm": False},
    "wiring=deepnorm": {"wiring": "deepnorm"},
    "wiring=parallel": {"wiring": "parallel"},
    "wiring=after": {"wiring": "after"},
    "wiring=sandwich": {"wiring": "sandwich"},
    "wiring=sandwich,norm=rms": {"wiring": "sandwich", "norm": "rms"},
    "final_norm=off": {"final_norm": False},
    "norm=rms": {"norm": "rms"},
    "beta=off": {"beta": False},
    "eps=0.1": {"eps": 0.1},
    "center=on,norm=rms": {},
}
WINDOWS = [(160, 159), (160, 160), (64, 32), (50, 50), (33, 1), (7, 3), (2, 1)]  # (context, stride)
REAL_MODELS = {
    "gpt2": "openai-community/gpt2",
    "distilgpt2": "distilbert/distilgpt2",
    "openai-gpt": "openai-community/openai-gpt",
}


def randomize_weights(model: Model) -> None:
    """Small embeddings make eps matter, and matrices that keep their input's scale make the rest matter."""
    norms = [module for module in model.modules() if "Norm" in type(module).__name__]
    with torch.no_grad():
        for module in model.modules():
            for name, parameter in module.named_parameters(recurse=False):
                if name == "bias":
                    parameter.normal_(0, 0.1)
                elif module in norms:
                    parameter.normal_(1, 0.3)
                elif isinstance(module, torch.nn.Embedding) or module is model.get_output_embeddings():
                    parameter.normal_(0, 0.05)
                else:
                    fan_in = parameter.shape[1 if isinstance(module, torch.nn.Linear) else 0]
                    parameter.normal_(0, fan_in**-0.5)
        norms[-1].weight *= 6  # spreads the logits as a trained model's are


def load_model(source: str | Path, **config: object) -> Model:
    model, report = CausalModel.from_pretrained(
        source, dtype=torch.float64, attn_implementation="eager", output_loading_info=True, **config
    )
    if report["missing_keys"]:
        raise SystemExit(f"{source} is missing {report['missing_keys']}")
    return model.eval()


def rewire_model(model: Model, changes: Json) -> ReferenceGpt2:
    return ReferenceGpt2(model.transformer.state_dict(), model.config.n_layer, model.config.n_head, **changes)


def draw_tokens(model: Model, count: int | None = None) -> list[int]:
    shape = (count or model.config.max_position_embeddings,)
    generator = torch.Generator().manual_seed(1)
    return list(torch.randint(model.config.vocab_size, shape, generator=generator).tolist())


def compute_logits(model: Model, tokens: list[int]) -> Tensor:
    result: Tensor = model(torch.tensor([tokens])).logits[0]
    return result


def decode_greedily(model: Model, prompt: list[int]) -> list[int]:
    """Ignores EOS tokens."""
    tokens = list(prompt)
    for _ in range(GREEDY_TOKEN_COUNT):
        tokens.append(int(compute_logits(model, tokens)[-1].argmax()))
    return tokens[len(prompt) :]


def compute_logprobs(run: Logits, tokens: list[int], context: int, stride: int) -> list[float | None]:
    """The log-probabilities of tokens[1:], each from the first window that predicts it."""
    logprobs: dict[int, float] = {}
    for start in range(0, len(tokens), stride):
        window = tokens[start : start + context]
        logits = run(window).log_softmax(-1)
        for row, token in enumerate(window[1:]):
            logprobs.setdefault(start + row + 1, round(float(logits[row, token]), 5))
        if start + context >= len(tokens):
            break
    return [logprobs.get(position) for position in range(1, len(tokens))]


def subsample_logits(logits: Tensor, count: int = GOLDEN_LOGIT_COUNT) -> Json:
    """Every step-th logit. The step is at most the row length, and coprime with it."""
    vocab = logits.shape[1]
    max_step = min(vocab, max(1, logits.numel() // count))
    step = next(step for step in range(max_step, 0, -1) if math.gcd(step, vocab) == 1)
    return {"vocab": vocab, "step": step, "logits": [round(x, 6) for x in logits.flatten()[::step].tolist()]}


def write_golden(name: str, golden: Json) -> None:
    versions = {"torch": torch.__version__, "transformers": transformers.__version__}
    lines = (
        f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}"
        for key, value in ({"versions": versions} | golden).items()
    )
    path = FIXTURES / "golden" / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"wrote {path}")


def write_tiny(name: str, fixture: FixtureModelConfig) -> None:
    directory = FIXTURES / "models" / name
    shutil.rmtree(directory, ignore_errors=True)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(fixture.model_type, **fixture.config)
    model = CausalModel.from_config(config).eval()
    randomize_weights(model)
    if fixture.postprocess:
        fixture.postprocess(model, directory)
    model.to(fixture.dtype).save_pretrained(directory, max_shard_size=fixture.shard_size)

    model = load_model(directory)
    tokens = draw_tokens(model)
    logits = compute_logits(model, tokens)
    golden = subsample_logits(logits)
    for mutation in fixture.config_mutations:
        error = (
            (compute_logits(load_model(directory, **mutation), tokens) - logits)
            .flatten()[:: golden["step"]]
            .abs()
            .max()
        )
        if error < 3 * TOLERANCE:
            raise SystemExit(f"{name}: {mutation} changes the logits by only {error:.2g}")
    prompt = tokens[:PROMPT_TOKEN_COUNT]
    write_golden(
        name, {"tokens": tokens, **golden, "prompt": prompt, "greedy": decode_greedily(model, prompt)}
    )


def write_changes_and_scores() -> None:
    model = load_model(FIXTURES / "models" / "gpt2")
    tokens = draw_tokens(model, 40)
    torch.testing.assert_close(rewire_model(model, {}).logits(tokens), compute_logits(model, tokens))
    cases = {
        text: subsample_logits(rewire_model(model, changes).logits(tokens))
        for text, changes in CHANGES.items()
    }
    write_golden("gpt2-changes", {text: {"tokens": tokens} | case for text, case in cases.items()})

    tokens = draw_tokens(model, 201)
    run = partial(compute_logits, model)
    windows = [
        {"context": context, "stride": stride, "logprobs": compute_logprobs(run, tokens, context, stride)}
        for context, stride in WINDOWS
    ]
    write_golden("gpt2-scores", {"tokens": tokens, "windows": windows})


def write_real(name: str, hub_id: str, text: str) -> None:
    """Scores the first window of `text`, which is not stored in the golden file, and continues a prompt."""
    model = load_model(hub_id)
    tokenizer = tokenizers.Tokenizer.from_pretrained(hub_id)
    tokenizer.no_truncation()
    context = model.config.max_position_embeddings
    tokens = tokenizer.encode(text, add_special_tokens=False).ids[:context]
    prompt = "The secret of a stable Transformer is"
    prompt_tokens = tokenizer.encode(prompt).ids
    continuation = decode_greedily(model, prompt_tokens)
    golden = {
        "hub_id": hub_id,
        "logprobs": compute_logprobs(partial(compute_logits, model), tokens, context, context),
        "prompt": prompt,
        "greedy": continuation,
        "text": tokenizer.decode(prompt_tokens + continuation).removeprefix(tokenizer.decode(prompt_tokens)),
    }
    if name == "gpt2":
        golden["wiring=post"] = compute_logprobs(
            rewire_model(model, {"wiring": "post"}).logits, tokens[:256], 256, 256
        )
    write_golden(f"real-{name}", golden)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("tiny").add_argument(
        "names", nargs="*", metavar="NAME", help=", ".join(FIXTURE_MODELS)
    )
    commands.add_parser("real").add_argument("text", type=Path, help="WikiText-2's test split")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    if arguments.command == "real":
        for name, hub_id in REAL_MODELS.items():
            write_real(name, hub_id, arguments.text.read_text(encoding="utf-8"))
        return
    for name in arguments.names or FIXTURE_MODELS:
        if name not in FIXTURE_MODELS:
            parser.error(f"{name} is not one of {', '.join(FIXTURE_MODELS)}")
        write_tiny(name, FIXTURE_MODELS[name])
        if name == "gpt2":
            write_changes_and_scores()


if __name__ == "__main__":
    main()
