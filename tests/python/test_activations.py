import numpy as np
import pytest
from fixtures import MODELS, load_golden

import prenorm

GOLDEN = load_golden("compare_dump")
TOKENS = [int(token) for token in GOLDEN["text"].split()]


@pytest.mark.parametrize("name", GOLDEN["models"])
def test_cache_matches_transformer_lens(name):
    model = prenorm.Model(MODELS / name, tokenizer="random")
    _, cache = model.run_with_cache(TOKENS, decoder_tokens=[0, *TOKENS[:-1]] if name == "t5" else None)
    assert cache.keys() == GOLDEN["models"][name].keys()
    for hook, expected in GOLDEN["models"][name].items():
        assert list(cache[hook].shape) == expected["shape"], hook
        actual = cache[hook].ravel()[:: expected["step"]]
        np.testing.assert_allclose(actual, expected["values"], rtol=3e-5, atol=3e-5, err_msg=hook)


@pytest.mark.parametrize("name", ["gpt2", "bert", "qwen3", "t5"])
def test_logits_match_transformers(name):
    golden = load_golden(name)
    model = prenorm.Model(MODELS / name, tokenizer="random")
    arguments = {"prompt": golden["source"], "decoder_tokens": golden["tokens"]} if name == "t5" else {}
    logits, _ = model.run_with_cache(**arguments or {"prompt": golden["tokens"]})
    assert logits.shape == (1, len(golden["tokens"]), golden["vocab"])
    np.testing.assert_allclose(logits.ravel()[:: golden["step"]], golden["logits"], atol=1e-4)


@pytest.mark.parametrize(("source_length", "target_length"), [(9, 2), (2, 9)])
def test_encoder_and_decoder_lengths_may_differ(source_length, target_length):
    model = prenorm.Model(MODELS / "t5", tokenizer="random")
    _, cache = model.run_with_cache([5] * source_length, decoder_tokens=[0] * target_length)
    for module, key_count in [("self_attn", target_length), ("cross_attn", source_length)]:
        pattern = cache[f"decoder_blocks.0.{module}.hook_pattern"]
        assert pattern.shape == (1, 3, target_length, key_count)
        np.testing.assert_allclose(pattern.sum(-1), 1, rtol=1e-5)


def test_qk_norm_tensors_span_several_passes():
    model = prenorm.Model("random:layers=1,width=16,heads=2,positions=rotary,qk_norm=on")
    _, cache = model.run_with_cache([index % 251 for index in range(600)], "blocks.0.attn.*")
    keys = cache["blocks.0.attn.hook_k"].astype(np.float64).transpose(0, 2, 1, 3)
    scales = np.sqrt((keys**2).mean(-1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(cache["blocks.0.attn.k_norm.hook_scale"], scales, rtol=1e-5)
    np.testing.assert_allclose(cache["blocks.0.attn.hook_k_normed"], keys / scales, atol=1e-5)


def test_names_filter_takes_names_globs_and_predicates():
    model = prenorm.Model(MODELS / "gpt2")
    expected = {"blocks.0.hook_resid_post", "blocks.1.hook_resid_post"}
    for names_filter in [expected, "*.hook_resid_post", lambda name: name.endswith("resid_post")]:
        logits, cache = model.run_with_cache("a b", names_filter, return_logits=False)
        assert logits is None and cache.keys() == expected
    with pytest.raises(prenorm.Error, match="'hook_q' matches no tensor"):
        model.run_with_cache("a b", "hook_q")
    with pytest.raises(ZeroDivisionError):
        model.run_with_cache("a b", lambda name: 1 / 0)
    with pytest.raises(prenorm.Error, match="161 tokens"):
        model.run_with_cache([1] * 161)
