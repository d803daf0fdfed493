import numpy as np
import pytest
from fixtures import MODELS, load_golden

import prenorm

GOLDEN = load_golden("python")["score"]
LENGTH, TOKENS = GOLDEN["context_length"], GOLDEN["tokens"]


@pytest.fixture(scope="module")
def model():
    return prenorm.Model(MODELS / "gpt2")


@pytest.mark.parametrize("context", [GOLDEN["context"], TOKENS[:LENGTH]])
@pytest.mark.parametrize("continuation", [GOLDEN["continuation"], np.array(TOKENS[LENGTH:])])
def test_continuation_matches_transformers(model, context, continuation):
    score = model.score(context, continuation, top_k=3)
    assert (score.tokens, score.is_greedy) == (TOKENS[LENGTH:], False)
    np.testing.assert_allclose(score.logprobs, GOLDEN["logprobs"][LENGTH - 1 :], atol=1e-4)
    np.testing.assert_allclose(score.top["logprob"], GOLDEN["top_logprobs"][LENGTH - 1 :], atol=1e-4)
    assert score.top["token"].tolist() == GOLDEN["top_tokens"][LENGTH - 1 :]


@pytest.mark.parametrize("top_k", [0, 3])
def test_text_matches_transformers(model, top_k):
    score = model.score(GOLDEN["context"] + GOLDEN["continuation"], top_k=top_k)
    assert score.tokens == TOKENS[1:]
    assert score.logprob == pytest.approx(sum(GOLDEN["logprobs"]), abs=1e-3)
    assert score.perplexity == pytest.approx(np.exp(-np.mean(GOLDEN["logprobs"])), rel=1e-4)


def test_long_text_is_scored_in_windows(model):
    golden = load_golden("gpt2-scores")
    for window in golden["windows"]:
        score = model.score(golden["tokens"], window=window["context"], stride=window["stride"])
        np.testing.assert_allclose(score.logprobs, np.array(window["logprobs"], float), atol=1e-4)


def test_greedy_continuation_is_reported(model):
    golden = load_golden("gpt2")
    continuations = [golden["greedy"], [*golden["greedy"], 0], []]
    scores = model.score_batch([(golden["prompt"], continuation) for continuation in continuations])
    assert [score.is_greedy for score in scores] == [True, False, True]


def test_token_across_the_boundary_is_scored(model):
    assert len(model.tokenizer.encode(" the")) == 1
    assert model.score("a t", "he").tokens == model.tokenizer.encode(" the")


def test_empty_context_is_the_bos_token(model):
    assert model.score("", "a").logprob == model.score([299], "a").logprob


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"continuation": [1] * 161}, "at most 161"),
        ({"continuation": "b", "top_k": -1}, "top_k is -1"),
        ({"continuation": "b", "window": 8}, "window and stride"),
        ({}, "at least 2 tokens"),
    ],
)
def test_invalid_input_is_an_error(model, arguments, message):
    with pytest.raises(prenorm.Error, match=message):
        model.score("a", **arguments)
