#!/usr/bin/env python3
"""Writes the tiny checkpoints and golden values of the families beyond GPT-2.

    scripts/family_fixtures.py tiny [NAME...]
    scripts/family_fixtures.py real [NAME...]

They are made as in model_fixtures.py. An encoder-decoder's golden run also has a "source", and an encoder's
has its last "hidden" rows for the "prompt". A classifier's has the "logits" of its "tokens", of which those
from "second_type_start" on have type 1, or of the pixels that create_pixels returns.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from model_fixtures import (
    FIXTURES,
    GREEDY_TOKEN_COUNT,
    PROMPT_TOKEN_COUNT,
    TOLERANCE,
    FixtureModelConfig,
    Json,
    Model,
    draw_tokens,
    randomize_weights,
    subsample_logits,
    write_golden,
)
from torch import Tensor

TOKEN_COUNT = 70  # past every window and the last bucket, and into a third panel of keys
SOURCE_TOKEN_COUNT = 45
SECOND_TYPE_START = 31
ENCODERS = ("bert", "roberta", "xlm-roberta", "distilbert")

SIZES: Json = {
    "vocab_size": 67,
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 80,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
LLAMA = SIZES | {"intermediate_size": 20, "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 8}
BERT = SIZES | {"intermediate_size": 20}
T5: Json = {
    "vocab_size": 67,
    "d_model": 16,
    "d_kv": 6,
    "num_heads": 3,
    "d_ff": 20,
    "num_layers": 2,
    "decoder_start_token_id": 0,
}
LLAMA3_ROPE: Json = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 48,
}
RMS_EPS: Json = {"rms_norm_eps": 1e-5}
ROBERTA = BERT | {"pad_token_id": 1, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
DISTILBERT = SIZES | {"hidden_size": 21, "num_attention_heads": 3, "hidden_dim": 19}
ODD_LLAMA = LLAMA | {"hidden_size": 18, "intermediate_size": 13, "head_dim": 6}
SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA3_ROPE: Json = {
    FULL: {"rope_type": "linear", "rope_theta": 900.0, "factor": 8.0},
    SLIDING: {"rope_type": "linear", "rope_theta": 70.0, "factor": 2.0},
}


def save_word_tokenizer(model: Model, directory: Path) -> None:
    """A WordPiece vocabulary of letters."""
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *letters, *(f"##{c}" for c in letters)]
    directory.mkdir(parents=True)
    (directory / "vocab.txt").write_text("\n".join(words) + "\n")


def save_image_processor(model: Model, directory: Path) -> None:
    directory.mkdir(parents=True)
    config = {"image_processor_type": "ViTImageProcessor", "size": model.config.image_size}
    (directory / "preprocessor_config.json").write_text(json.dumps(config) + "\n")


def untie_head(model: Model, directory: Path) -> None:
    """Gives the head its own weights, as in Flan-T5."""
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * 0.05)


FIXTURE_MODELS = {
    "llama": FixtureModelConfig(
        "llama",
        LLAMA | {"head_dim": 40, "num_attention_heads": 3, "num_key_value_heads": 1, "attention_bias": True},
        [RMS_EPS, {"hidden_act": "gelu"}],
    ),
    "llama3": FixtureModelConfig(
        "llama",
        LLAMA | {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True, "mlp_bias": True},
        [{"rope_parameters": LLAMA3_ROPE | {"high_freq_factor": 5.0}}],
        dtype=torch.bfloat16,
    ),
    "mistral": FixtureModelConfig(
        "mistral",
        LLAMA
        | {
            "sliding_window": 19,
            "rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0},
        },
        [RMS_EPS, {"sliding_window": 20}],
        dtype=torch.bfloat16,
    ),
    "gemma": FixtureModelConfig(
        "gemma",
        LLAMA | {"num_key_value_heads": 1},
        [{"rms_norm_eps": 1e-4}, {"hidden_act": "gelu_python"}],
        dtype=torch.bfloat16,
    ),
    "gemma2": FixtureModelConfig(
        "gemma2",
        LLAMA
        | {
            "num_hidden_layers": 3,
            "sliding_window": 11,
            "query_pre_attn_scalar": 12,
            "attn_logit_softcapping": 5.0,
            "final_logit_softcapping": 4.0,
        },
        [
            {"rms_norm_eps": 1e-4},
            {"hidden_activation": "gelu"},
            {"sliding_window": 12},
            {"attn_logit_softcapping": None},
        ],
        dtype=torch.bfloat16,
    ),
    "qwen2": FixtureModelConfig(
        "qwen2",
        ODD_LLAMA
        | {"num_hidden_layers": 4, "use_sliding_window": True, "sliding_window": 9, "max_window_layers": 2},
        [{"rms_norm_eps": 1e-4}, {"sliding_window": 10}, {"layer_types": [FULL, SLIDING, SLIDING, SLIDING]}],
        dtype=torch.bfloat16,
    ),
    "qwen3": FixtureModelConfig(
        "qwen3",
        ODD_LLAMA | {"head_dim": 10, "tie_word_embeddings": True, "attention_bias": True},
        [RMS_EPS],
        dtype=torch.bfloat16,
    ),
    "olmo2": FixtureModelConfig("olmo2", ODD_LLAMA, [{"rms_norm_eps": 1e-6}], dtype=torch.bfloat16),
    "gemma3": FixtureModelConfig(
        "gemma3_text",
        ODD_LLAMA
        | {
            "num_hidden_layers": 4,
            "sliding_window": 11,
            "sliding_window_pattern": 3,
            "query_pre_attn_scalar": 13,
            "rope_parameters": GEMMA3_ROPE,
            "attn_logit_softcapping": 5.0,
            "final_logit_softcapping": 4.0,
        },
        [
            {"rms_norm_eps": 1e-4},
            {"sliding_window": 12},
            {"final_logit_softcapping": None},
            {"rope_parameters": GEMMA3_ROPE | {SLIDING: GEMMA3_ROPE[SLIDING] | {"factor": 8.0}}},
            {"rope_parameters": GEMMA3_ROPE | {FULL: GEMMA3_ROPE[FULL] | {"rope_theta": 70.0}}},
        ],
        dtype=torch.bfloat16,
    ),
    "bloom": FixtureModelConfig(
        "bloom",
        {"vocab_size": 67, "hidden_size": 24, "n_layer": 2, "n_head": 6},
        [{"layer_norm_epsilon": 1e-6}],
        dtype=torch.float16,
    ),
    "gpt_neo": FixtureModelConfig(
        "gpt_neo",
        BERT | {"attention_types": [[["global", "local"], 1]], "window_size": 13},
        [{"activation_function": "gelu"}, {"layer_norm_epsilon": 1e-6}, {"window_size": 14}],
    ),
    "opt": FixtureModelConfig(
        "opt", SIZES | {"ffn_dim": 20}, [{"activation_function": "gelu"}], dtype=torch.float16
    ),
    "opt-post": FixtureModelConfig(
        "opt",
        SIZES | {"ffn_dim": 20, "word_embed_proj_dim": 12, "do_layer_norm_before": False},
        dtype=torch.float16,
    ),
    "gpt_neox": FixtureModelConfig(
        "gpt_neox",
        BERT | {"hidden_size": 32},
        [{"hidden_act": "gelu_new"}, {"layer_norm_eps": 1e-6}, {"use_parallel_residual": False}],
        dtype=torch.float16,
    ),
    "bert": FixtureModelConfig(
        "bert", BERT, [{"hidden_act": "gelu_new"}, {"layer_norm_eps": 1e-5}], postprocess=save_word_tokenizer
    ),
    "roberta": FixtureModelConfig(
        "roberta",
        ROBERTA,
        [{"hidden_act": "gelu_new"}, {"layer_norm_eps": 1e-12}],
        dtype=torch.float16,
    ),
    "xlm-roberta": FixtureModelConfig(
        "xlm-roberta", ROBERTA | {"hidden_size": 18}, [{"layer_norm_eps": 1e-12}], dtype=torch.float16
    ),
    "distilbert": FixtureModelConfig(
        "distilbert",
        DISTILBERT,
        [{"activation": "gelu_new"}],
        dtype=torch.float16,
        postprocess=save_word_tokenizer,
    ),
    "bert-classifier": FixtureModelConfig(
        "bert",
        BERT | {"id2label": {0: "negative", 1: "neutral", 2: "positive"}},
        dtype=torch.float16,
        postprocess=save_word_tokenizer,
    ),
    "roberta-classifier": FixtureModelConfig("roberta", ROBERTA | {"num_labels": 1}, dtype=torch.float16),
    "distilbert-classifier": FixtureModelConfig(
        "distilbert",
        DISTILBERT | {"num_labels": 4, "problem_type": "multi_label_classification"},
        dtype=torch.float16,
        postprocess=save_word_tokenizer,
    ),
    "vit": FixtureModelConfig(
        "vit",
        {
            "hidden_size": 21,
            "num_hidden_layers": 2,
            "num_attention_heads": 3,
            "intermediate_size": 19,
            "image_size": 15,
            "patch_size": 5,
            "num_labels": 5,
        },
        dtype=torch.float16,
        postprocess=save_image_processor,
    ),
    "t5": FixtureModelConfig(
        "t5",
        T5 | {"relative_attention_num_buckets": 12, "relative_attention_max_distance": 20},
        [{"layer_norm_epsilon": 1e-4}, {"relative_attention_max_distance": 24}],
    ),
    "flan-t5": FixtureModelConfig(
        "t5",
        T5 | {"num_decoder_layers": 3, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
        [{"layer_norm_epsilon": 1e-5}, {"dense_act_fn": "gelu"}],
        dtype=torch.bfloat16,
        postprocess=untie_head,
    ),
}

PASSAGE = (
    "Layer normalization keeps the scale of each token's vector steady. The first Transformer put it after "
    "the residual sum, and later models moved it in front of each sublayer. "
)
REAL_MODELS = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", PASSAGE * 2),
    "pythia": ("EleutherAI/pythia-70m", PASSAGE * 2),
    "gpt-neo": ("EleutherAI/gpt-neo-125m", PASSAGE * 8),  # past its window
    "bert": ("google-bert/bert-base-uncased", "The capital of France is [MASK]. " + PASSAGE),
    "roberta": ("FacebookAI/roberta-base", "The capital of France is <mask>. " + PASSAGE),
    "distilbert": ("distilbert/distilbert-base-uncased", "The capital of France is [MASK]. " + PASSAGE),
    "xlm-roberta": ("FacebookAI/xlm-roberta-base", "The capital of France is <mask>. " + PASSAGE),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", PASSAGE),
    "t5": ("google-t5/t5-small", "summarize: " + PASSAGE * 4),  # past its last bucket
    "flan-t5": ("google/flan-t5-small", "Translate to German: " + PASSAGE),
}


def is_classifier(name: str) -> bool:
    return name == "vit" or name.endswith("-classifier")


def get_model_class(model_type: str, name: str) -> Any:  # noqa: ANN401
    if model_type == "vit":
        return transformers.AutoModelForImageClassification
    if is_classifier(name):
        return transformers.AutoModelForSequenceClassification
    if model_type == "t5":
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForMaskedLM if model_type in ENCODERS else transformers.AutoModelForCausalLM


def load_model(source: str | Path, **config: object) -> Model:
    stored = transformers.AutoConfig.from_pretrained(source)
    loader: Any = (
        transformers.AutoModel
        if stored.architectures == ["BertModel"]
        else get_model_class(stored.model_type, Path(source).name)
    )
    model, report = loader.from_pretrained(
        source, dtype=torch.float64, attn_implementation="eager", output_loading_info=True, **config
    )
    if report["missing_keys"]:
        raise SystemExit(f"{source} is missing {report['missing_keys']}")
    return model.eval()


def compute_logits(model: Model, tokens: list[int], source: list[int]) -> Tensor:
    if model.config.is_encoder_decoder:
        output = model(torch.tensor([source]), decoder_input_ids=torch.tensor([tokens]), use_cache=False)
    else:
        output = model(torch.tensor([tokens]), use_cache=False)
    result: Tensor = output.logits[0]
    return result


def decode_greedily(model: Model, prompt: list[int], count: int) -> list[int]:
    """Ignores EOS tokens."""
    tokens = [model.config.decoder_start_token_id] if model.config.is_encoder_decoder else list(prompt)
    for _ in range(count):
        tokens.append(int(compute_logits(model, tokens, prompt)[-1].argmax()))
    return tokens[-count:]


def compute_hidden_states(model: Model, tokens: list[int]) -> Tensor:
    result: Tensor = model.base_model(torch.tensor([tokens])).last_hidden_state[0]
    return result


def round_values(values: Tensor) -> list[float]:
    return [round(x, 6) for x in values.flatten().tolist()]


def save_tiny(directory: Path, fixture: FixtureModelConfig) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    torch.manual_seed(0)
    model = get_model_class(fixture.model_type, directory.name).from_config(
        transformers.AutoConfig.for_model(fixture.model_type, **fixture.config)
    )
    randomize_weights(model)
    for name, parameter in model.named_parameters():
        if "relative_attention_bias" in name:
            parameter *= 20
        if name.endswith(("cls_token", "position_embeddings")):  # ViT's, which are not modules
            parameter.normal_(0, 0.5)
        if is_classifier(directory.name) and name.endswith(
            ("pooler.dense.weight", "classifier.dense.weight")
        ):
            parameter /= 6  # otherwise tanh saturates
        if fixture.model_type == "gemma3_text" and name.endswith(("q_norm.weight", "k_norm.weight")):
            parameter -= 1  # it stores gamma - 1, and a gamma near 2 would quadruple the scores
        if fixture.model_type == "t5" and name.endswith(".q.weight"):  # T5 does not scale its scores
            parameter *= 0.4
    if fixture.postprocess:
        fixture.postprocess(model, directory)
    model.to(fixture.dtype).save_pretrained(directory)
    if fixture.postprocess is untie_head:  # write the config in its published form
        config = json.loads((directory / "config.json").read_text())
        del config["scale_decoder_outputs"]
        (directory / "config.json").write_text(
            json.dumps(config | {"tie_word_embeddings": False}, indent=2) + "\n"
        )


def create_pixels(size: int) -> Tensor:
    return (torch.arange(3 * size * size) * 37 % 101 / 50 - 1).double().view(1, 3, size, size)


def run_classifier(model: Model) -> Json:
    if model.config.model_type == "vit":
        return {"logits": round_values(model(create_pixels(model.config.image_size)).logits)}
    tokens = [max(token, 2) for token in draw_tokens(model, TOKEN_COUNT)]
    has_types = getattr(model.config, "type_vocab_size", 0) > 1
    types = (
        {"token_type_ids": (torch.arange(TOKEN_COUNT) >= SECOND_TYPE_START).long()[None]} if has_types else {}
    )
    logits = round_values(model(torch.tensor([tokens]), **types).logits)
    return {
        "tokens": tokens,
        "second_type_start": SECOND_TYPE_START if has_types else TOKEN_COUNT,
        "logits": logits,
    }


def write_tiny(name: str, fixture: FixtureModelConfig) -> None:
    directory = FIXTURES / "models" / name
    save_tiny(directory, fixture)
    model = load_model(directory)
    if is_classifier(name):
        write_golden(name, run_classifier(model) | {"parameters": model.num_parameters()})
        return
    random_tokens = [
        max(token, 2) for token in draw_tokens(model, TOKEN_COUNT + SOURCE_TOKEN_COUNT)
    ]  # no padding
    tokens, source = random_tokens[:TOKEN_COUNT], random_tokens[TOKEN_COUNT:]
    logits = compute_logits(model, tokens, source)
    golden = {"tokens": tokens, **subsample_logits(logits), "parameters": model.num_parameters()}
    for mutation in fixture.config_mutations:
        mutated_logits = compute_logits(load_model(directory, **mutation), tokens, source)
        error = (mutated_logits - logits).flatten()[:: golden["step"]].abs().max()
        if error < 3 * TOLERANCE:
            raise SystemExit(f"{name}: {mutation} changes the logits by only {error:.2g}")
    prompt = golden["prompt"] = tokens[:PROMPT_TOKEN_COUNT]
    if fixture.model_type in ENCODERS:
        golden["hidden"] = round_values(compute_hidden_states(model, prompt))
    else:
        golden["greedy"] = decode_greedily(model, prompt, GREEDY_TOKEN_COUNT)
    write_golden(name, golden | ({"source": source} if model.config.is_encoder_decoder else {}))


def write_real(name: str, hub_id: str, text: str) -> None:
    """An encoder's mean vector and its logits, or another model's continuation and the logits along it."""
    model = load_model(hub_id)
    tokens = transformers.AutoTokenizer.from_pretrained(hub_id)(text).input_ids
    golden: Json = {"hub_id": hub_id, "text": text}
    if model.config.model_type in ENCODERS:
        mean = compute_hidden_states(model, tokens).mean(0)
        golden["vector"] = round_values(mean / mean.norm() if hub_id.startswith("sentence-") else mean)
    else:
        golden["greedy"] = decode_greedily(model, tokens, 8)
    run = (
        [model.config.decoder_start_token_id, *golden["greedy"]]
        if model.config.is_encoder_decoder
        else tokens
    )
    if model.get_output_embeddings():
        logits = compute_logits(model, run, tokens)[-8:]
        golden |= {"step": 2003, "logprobs": round_values(logits.log_softmax(-1).flatten()[::2003])}
    write_golden(f"real-{name}", golden)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["tiny", "real"])
    parser.add_argument("names", nargs="*", metavar="NAME")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    known = list(FIXTURE_MODELS if arguments.kind == "tiny" else REAL_MODELS)
    for name in arguments.names or known:
        if name not in known:
            parser.error(f"{name} is not one of {', '.join(known)}")
        if arguments.kind == "tiny":
            write_tiny(name, FIXTURE_MODELS[name])
        else:
            write_real(name, *REAL_MODELS[name])


if __name__ == "__main__":
    main()
