#!/usr/bin/env python3
"""Writes tests/fixtures/golden/embeddings.json: sentence-transformers' vectors under each embedding setting.

Each case is the tiny BERT of tests/fixtures/models/bert plus the JSON files in its "files".
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
BERT = FIXTURES / "models" / "bert"
TEXT = "The cat sat."
MODEL = "config_sentence_transformers.json"
TRANSFORMER = "sentence_bert_config.json"
TOKENIZER = "tokenizer_config.json"
POOLING = "1_Pooling/config.json"
MODES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}

Files = dict[str, Any]


def create_files(files: Files, *, normalize: bool = False, **pooling: object) -> Files:
    """Adds modules.json and the Pooling module's settings to `files`."""
    modules = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")]
    entries = [
        {"name": name, "path": path, "type": f"sentence_transformers.models.{name}"}
        for name, path in modules[: 3 if normalize else 2]
    ]
    return {"modules.json": entries, POOLING: {"word_embedding_dimension": 24, **pooling}, **files}


def create_left_truncating_tokenizer() -> object:
    tokenizer = AutoTokenizer.from_pretrained(BERT).backend_tokenizer
    tokenizer.enable_truncation(40, direction="left")
    return json.loads(tokenizer.to_str())


def read_saved_files() -> Files:
    """Returns the settings files as this version of sentence-transformers writes them."""
    with tempfile.TemporaryDirectory() as directory:
        SentenceTransformer(str(BERT), device="cpu").save(directory, create_model_card=False)
        names = ["modules.json", MODEL, TRANSFORMER, POOLING]
        return {name: json.loads((Path(directory) / name).read_text()) for name in names}


def create_cases() -> dict[str, Files]:
    prompt = {MODEL: {"prompts": {"query": "ask. ", "other": "no "}, "default_prompt_name": "query"}}
    limit = {"max_seq_length": 6}
    left = {"truncation_side": "left"}
    cases = {
        "no settings": {},
        "saved defaults": read_saved_files(),
        "cls in a list": create_files({}, pooling_mode=["cls"]),
        "pooling_mode over flags": create_files({}, pooling_mode="cls", pooling_mode_mean_tokens=True),
        "no flag set": create_files({}, pooling_mode_mean_tokens=False),
        "normalize": create_files({}, normalize=True),
        "truncate_dim": create_files({MODEL: {"truncate_dim": 5}}, normalize=True),
        "truncate_dim over the width": create_files({MODEL: {"truncate_dim": 64}}),
        "default prompt": create_files(prompt),
        "empty default prompt": create_files({MODEL: {"default_prompt_name": "query"}}, include_prompt=False),
        "truncated prompt": create_files(
            {**prompt, TRANSFORMER: {"max_seq_length": 4}}, include_prompt=False
        ),
        "prompt without modules.json": prompt,
        "model_max_length without modules.json": {TOKENIZER: {"model_max_length": 5}},
        "max_len": {TOKENIZER: {"max_len": 5}},
        "max_seq_length": create_files({TRANSFORMER: limit, TOKENIZER: {"model_max_length": 5}}),
        "legacy file name": create_files({"sentence_roberta_config.json": limit}),
        "truncation_side": create_files({TRANSFORMER: limit, TOKENIZER: left}),
        "tokenizer.json direction": create_files(
            {TRANSFORMER: limit, "tokenizer.json": create_left_truncating_tokenizer()}
        ),
        "do_lower_case": create_files({TRANSFORMER: {"do_lower_case": True}}),
        "no effect": create_files({TRANSFORMER: {"query_length": 4, "document_length": 4, "model_args": {}}}),
    }
    for key in ("processor_kwargs", "tokenizer_args"):
        cases[key] = create_files({TRANSFORMER: {**limit, key: {"model_max_length": 8, **left}}})
    text = {"text": {"max_length": 9}}
    for name, kwargs in {"text": text, "common": {**text, "common": {"max_length": 7}}}.items():
        cases[f"{name} max_length"] = create_files({TRANSFORMER: {**limit, "processing_kwargs": kwargs}})
    no_truncation = {"text": {"truncation": False}}
    cases["truncation off"] = create_files({TRANSFORMER: {**limit, "processing_kwargs": no_truncation}})
    for mode, flag in MODES.items():
        flags: dict[str, Any] = {flag: True}
        cases[flag] = create_files({}, **flags)
        cases[f"{mode} without the prompt"] = create_files(prompt, pooling_mode=mode, include_prompt=False)
    return cases


def compute_embedding(files: Files) -> list[float]:
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(BERT, directory, dirs_exist_ok=True)
        for name, contents in files.items():
            path = Path(directory) / name
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(contents))
        model = SentenceTransformer(directory, device="cpu").to(torch.float64)
        return [round(float(value), 6) for value in model.encode(TEXT)]


def main() -> None:
    lines = [
        json.dumps(
            {"name": name, "files": files, "embedding": compute_embedding(files)}, separators=(",", ":")
        )
        for name, files in create_cases().items()
    ]
    cases = ",\n".join(lines)
    (FIXTURES / "golden" / "embeddings.json").write_text(
        f'{{"text":{json.dumps(TEXT)},"cases":[\n{cases}\n]}}\n'
    )


if __name__ == "__main__":
    main()
