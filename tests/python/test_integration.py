"""The package beside PyTorch, TransformerLens and lm-evaluation-harness, on real checkpoints."""

import json
import subprocess
import sys

import numpy as np
import pytest
from fixtures import MODELS, ROOT

import prenorm

pytestmark = pytest.mark.integration
GPT2 = "openai-community/gpt2"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize("dtype_name", ["float32", "float16", "bfloat16"])
def test_add_norm_writes_torch_tensors(dtype_name):
    import torch

    torch.manual_seed(0)
    x, update, out = torch.randn(3, 4, 5, 96).to(getattr(torch, dtype_name))
    gamma, beta = torch.randn(2, 96)
    expected = torch.nn.functional.layer_norm((x + update).float(), [96], gamma, beta).to(x.dtype)
    torch.testing.assert_close(prenorm.add_norm(x, update, gamma, beta, out=out), expected)
    if dtype_name != "bfloat16":
        torch.testing.assert_close(torch.from_numpy(prenorm.add_norm(x, update, gamma, beta)), expected)


def test_add_norm_takes_numpy_bfloat16():
    import ml_dtypes

    result = prenorm.add_norm(np.array([3, -3], ml_dtypes.bfloat16))
    assert result.dtype == ml_dtypes.bfloat16 and result.tolist() == [1, -1]


def test_gpt2_cache_matches_transformer_lens():
    import torch
    from transformer_lens.model_bridge import TransformerBridge

    model = prenorm.Model(GPT2)
    tokens = model.tokenizer.encode("When Mary and John went to the store, John gave a drink to")
    logits, cache = model.run_with_cache(tokens)
    with torch.no_grad():
        expected_logits, expected = TransformerBridge.boot_transformers(GPT2).run_with_cache(
            torch.tensor([tokens])
        )
    np.testing.assert_allclose(logits, expected_logits, atol=1e-3)
    assert len(cache) == 12 * 19 + 4
    for name, tensor in cache.items():
        assert tensor.shape == expected[name].shape, name
        np.testing.assert_allclose(tensor, expected[name], atol=2e-5 * abs(tensor).max(), err_msg=name)


def assert_responses_match(actual, expected):
    assert len(actual) == len(expected) > 0
    for response, expected_response in zip(actual, expected, strict=True):
        if not isinstance(expected_response, str):
            expected_response = pytest.approx(expected_response, rel=1e-5, abs=1e-3)
        assert response == expected_response


@pytest.mark.parametrize(
    ("task_name", "document_count"), [("loglikelihood", 24), ("rolling", 1), ("generation", 6)]
)
def test_lm_eval_responses_match_hf(task_name, document_count, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from evaluation_tasks import DATA_DIRECTORY, create_task, run_task
    from lm_eval.models.huggingface import HFLM

    from prenorm.lm_eval import PrenormLM

    if not DATA_DIRECTORY.exists():
        pytest.skip(f"{DATA_DIRECTORY} is missing")
    task = create_task(task_name, DATA_DIRECTORY, document_count)
    assert_responses_match(run_task(PrenormLM(GPT2), task), run_task(HFLM(GPT2, device="cpu"), task))


def test_lm_eval_truncation_and_chat_template_match_hf():
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    from prenorm.lm_eval import PrenormLM

    models = (
        PrenormLM(CHAT_MODEL, max_length=16),
        HFLM(CHAT_MODEL, device="cpu", dtype="float32", max_length=16),
    )
    text = "The quick brown fox jumps over the lazy dog. " * 3
    arguments = {
        "loglikelihood": [(text, "The quick"), ("", "Hello there"), ("a ", "b")],
        "loglikelihood_rolling": [(text,)],
        "generate_until": [(text, {"until": ["dog"], "max_gen_toks": 6})],
    }
    for method, inputs in arguments.items():
        requests = [Instance(method, {}, request_arguments, 0) for request_arguments in inputs]
        assert_responses_match(*(getattr(model, method)(requests) for model in models))
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Answer: "}]
    for add_generation_prompt in (False, True):
        actual, expected = (model.apply_chat_template(chat, add_generation_prompt) for model in models)
        assert actual == expected


def test_lm_eval_command_runs_the_registered_model(tmp_path):
    (tmp_path / "data.jsonl").write_text('{"context": "a b", "word": " c"}\n')
    task = {
        "task": "local",
        "dataset_path": "json",
        "dataset_kwargs": {
            "data_files": {"test": str(tmp_path / "data.jsonl")},
            "cache_dir": str(tmp_path / "cache"),
        },
        "test_split": "test",
        "output_type": "loglikelihood",
        "doc_to_text": "context",
        "doc_to_target": "word",
    }
    (tmp_path / "local.yaml").write_text(json.dumps(task))
    flags = [
        "--model",
        "prenorm",
        "--model_args",
        f"pretrained={MODELS}/gpt2,threads=1",
        "--tasks",
        tmp_path / "local.yaml",
    ]
    result = subprocess.run(
        [sys.executable, "-m", "prenorm.lm_eval", *flags], cwd=ROOT / "python", capture_output=True, text=True
    )
    assert result.returncode == 0 and "perplexity" in result.stdout, result.stderr
