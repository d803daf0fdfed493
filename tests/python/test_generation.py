import os
import pickle

import numpy as np
import pytest
from fixtures import MODELS, copy_model, load_golden

import prenorm
from prenorm.chat_template import ChatTemplate

GOLDEN = load_golden("python")
GPT2 = load_golden("gpt2")


@pytest.fixture(scope="module")
def model():
    return prenorm.Model(MODELS / "gpt2")


@pytest.mark.parametrize("name", ["gpt2", "llama", "t5"])
def test_greedy_tokens_match_transformers(name):
    golden = load_golden(name)
    model = prenorm.Model(MODELS / name, tokenizer="random")
    prompt = np.array(golden["prompt"])
    assert model.generate(prompt, max_tokens=24, temperature=0, ignore_eos=True).tokens == golden["greedy"]
    assert (
        model.generate(prompt, max_tokens=24, temperature=9, top_p=0, ignore_eos=True).tokens
        == golden["greedy"]
    )


def test_stream_and_batch_equal_generate(model):
    options = {"max_tokens": 12, "temperature": 1.5, "seed": 7}
    prompts = [f"é {index}" for index in range(20)]
    expected = [model.generate(prompt, **options) for prompt in prompts]
    assert model.generate_batch(prompts, **options) == expected
    assert "".join(model.stream(prompts[0], **options)) == expected[0].text
    assert model.generate(prompts[0], **options | {"seed": 8}).tokens != expected[0].tokens


def test_default_seed_is_random_and_reported(model):
    first, second = (model.generate("a", max_tokens=8) for _ in range(2))
    assert first.seed != second.seed
    assert model.generate("a", max_tokens=8, seed=first.seed) == first


def test_stop_reasons(model):
    full = model.generate("a", max_tokens=20, temperature=0)
    stop = full.text[5:7]
    stopped = model.generate("a", max_tokens=20, temperature=0, stop=stop)
    assert (full.stop_reason, stopped.stop_reason) == ("length", "stop")
    assert stopped.text == full.text[: full.text.index(stop)]
    assert model.generate([1] * 158, ignore_eos=True).stop_reason == "context"


@pytest.mark.parametrize(
    ("prompt", "options", "exception", "message"),
    [
        ([300], {}, prenorm.Error, "300"),
        ([1] * 161, {}, prenorm.Error, "the prompt has 161 tokens"),
        ([1.5], {}, TypeError, "integer"),
        ("a", {"max_tokens": 0}, prenorm.Error, "max_tokens is 0"),
        ("a", {"temperature": -1}, prenorm.Error, "temperature"),
        ("a", {"stop": "a\0"}, prenorm.Error, "U\\+0000"),
        ("a", {"num_beams": 2}, TypeError, "num_beams"),
    ],
)
def test_invalid_request_raises_and_model_stays_usable(model, prompt, options, exception, message):
    with pytest.raises(exception, match=message):
        model.generate(prompt, **options)
    assert model.generate(GPT2["prompt"], max_tokens=4, temperature=0).tokens == GPT2["greedy"][:4]


def test_one_string_is_not_a_batch(model):
    with pytest.raises(TypeError, match="list"):
        model.generate_batch("text")


def test_names_take_overrides_and_errors_have_the_c_message():
    assert prenorm.Model(f"{MODELS}/gpt2:wiring=post").spec["wiring"] == "post"
    with pytest.raises(prenorm.Error, match="unknown model 'missing'"):
        prenorm.Model("missing")
    with pytest.raises(prenorm.Error, match="expected one of cpu|cuda"):
        prenorm.Model("random", "tpu")
    with pytest.raises(prenorm.Error, match="sideways") as caught:
        prenorm.Model("random:wiring=sideways")
    assert pickle.loads(pickle.dumps(caught.value)).status == "PN_INVALID"


def test_pickled_relative_name_survives_chdir(monkeypatch, tmp_path):
    monkeypatch.chdir(MODELS)
    model = prenorm.Model("gpt2:eps=0.5", threads=1)
    os.chdir(tmp_path)
    assert pickle.loads(pickle.dumps(model)).spec == model.spec


def test_tokenizer_round_trip(model):
    text = "café \0 日本語\r\n"
    assert model.tokenizer.decode(model.tokenizer.encode(text)) == text
    assert model.tokenizer.encode("") == []


@pytest.mark.parametrize("case", GOLDEN["renders"])
def test_chat_template_matches_transformers(case, tmp_path):
    template = case["template"]
    if isinstance(template, dict):
        entries = [{"name": name, "template": source} for name, source in template.items()]
        files = {"tokenizer_config.json": {"chat_template": entries}}
    else:
        files = {"chat_template.jinja": "\ufeff" + template.replace("\n", "\r\n")}
    model = prenorm.Model(copy_model("gpt2", tmp_path / "model", files))
    assert model.chat_template.render(GOLDEN["conversation"], **case["variables"]) == case["text"]


def assert_chat_matches(model, expected):
    reply = model.chat(GOLDEN["question"], max_tokens=24, temperature=0)
    assert (reply.prompt_tokens, reply.text) == (expected["prompt_tokens"], expected["text"])


def test_chat_matches_transformers(tmp_path):
    files = {"tokenizer_config.json": {"chat_template": GOLDEN["chat"]["template"]}}
    assert_chat_matches(prenorm.Model(copy_model("gpt2", tmp_path / "model", files)), GOLDEN["chat"])


@pytest.mark.checkpoints
def test_real_chat_matches_transformers():
    assert_chat_matches(prenorm.Model(GOLDEN["real_chat"]["model"]), GOLDEN["real_chat"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% if %}", "malformed chat template"),
        (None, "has no chat template"),
    ],
)
def test_chat_template_failure_is_an_error(model, source, message):
    with pytest.raises(prenorm.Error, match=message):
        ChatTemplate(model.tokenizer, source).render(GOLDEN["question"])
