"""The endpoints, through the openai client."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from fixtures import MODELS, copy_model, load_golden
from server_process import run_server

import prenorm

# The client marks /v1/completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
GOLDEN = load_golden("python")
CHAT = {"model": "test", "messages": GOLDEN["question"], "max_tokens": 24, "temperature": 0}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    files = {"tokenizer_config.json": {"chat_template": GOLDEN["chat"]["template"]}}
    with run_server(copy_model("gpt2", tmp_path_factory.mktemp("server") / "model", files)) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return server.create_client()


def test_chat_matches_transformers(client):
    reply = client.chat.completions.create(**CHAT, frequency_penalty=0, user="someone", tools=None)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
        GOLDEN["chat"]["text"],
        "length",
    )
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        len(GOLDEN["chat"]["prompt_tokens"]),
        24,
    )
    parts = [{"role": "user", "content": [{"type": "text", "text": GOLDEN["question"][0]["content"]}]}]
    assert client.chat.completions.create(**CHAT | {"messages": parts}).choices == reply.choices


def test_streamed_chat_equals_the_whole_reply(client):
    options = CHAT | {"temperature": 1.5, "seed": -3, "n": 3, "logprobs": True, "top_logprobs": 2}
    expected = client.chat.completions.create(**options)
    chunks = list(
        client.chat.completions.create(**options, stream=True, stream_options={"include_usage": True})
    )
    assert len(chunks) > 24
    assert chunks[-1].usage.total_tokens == expected.usage.total_tokens
    assert len({choice.message.content for choice in expected.choices}) == 3
    for choice in expected.choices:
        deltas = [item for chunk in chunks for item in chunk.choices if item.index == choice.index]
        assert "".join(item.delta.content for item in deltas) == choice.message.content
        assert [token for item in deltas for token in item.logprobs.content] == choice.logprobs.content
        assert [item.delta.role for item in deltas if item.delta.role] == ["assistant"]
        assert [item.finish_reason for item in deltas] == [None] * (len(deltas) - 1) + [choice.finish_reason]


def test_next_turn_reuses_the_cached_prefix(client):
    first = client.chat.completions.create(**CHAT | {"max_tokens": 1})
    messages = [*CHAT["messages"], first.choices[0].message.model_dump(), {"role": "user", "content": "Why?"}]
    second = client.chat.completions.create(**CHAT | {"messages": messages, "max_tokens": 1})
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens - 1


@pytest.mark.parametrize("uses_token_ids", [False, True])
def test_echoed_logprobs_match_transformers(client, uses_token_ids):
    golden = GOLDEN["score"]
    text = golden["context"] + golden["continuation"]
    prompt = golden["tokens"] if uses_token_ids else text
    choice = client.completions.create(
        model="test", prompt=prompt, echo=True, logprobs=3, max_tokens=0
    ).choices[0]
    assert choice.text == "".join(choice.logprobs.tokens) == text
    assert choice.logprobs.text_offset == [0, *itertools.accumulate(map(len, choice.logprobs.tokens[:-1]))]
    assert choice.logprobs.token_logprobs[0] is choice.logprobs.top_logprobs[0] is None
    np.testing.assert_allclose(choice.logprobs.token_logprobs[1:], golden["logprobs"], atol=1e-4)
    best = [max(top.values()) for top in choice.logprobs.top_logprobs[1:]]
    np.testing.assert_allclose(best, np.array(golden["top_logprobs"])[:, 0], atol=1e-4)


def test_generated_logprobs_match_transformers(client):
    golden = GOLDEN["score"]
    prompts = [golden["tokens"][:length] for length in range(1, len(golden["tokens"]))]
    reply = client.completions.create(model="test", prompt=prompts, logprobs=0, max_tokens=1, top_p=0)
    logprobs = [choice.logprobs.token_logprobs for choice in reply.choices]
    np.testing.assert_allclose(logprobs, np.array(golden["top_logprobs"])[:, :1], atol=1e-4)


def test_stop_string_ends_the_text(client):
    options = {"model": "test", "prompt": "a", "temperature": 0}
    full = client.completions.create(**options)
    text = full.choices[0].text
    stopped = client.completions.create(**options, stop=[text[5:7]], echo=True).choices[0]
    assert full.usage.completion_tokens == 16
    assert (stopped.text, stopped.finish_reason) == ("a" + text[: text.index(text[5:7])], "stop")


def test_reply_is_independent_of_concurrent_requests(client):
    generator = random.Random(1)
    requests = [
        {"prompt": "ab " * generator.randrange(1, 30), "max_tokens": generator.randrange(1, 60), "seed": seed}
        for seed in range(40)
    ]
    with ThreadPoolExecutor(24) as executor:
        replies = list(
            executor.map(lambda r: client.completions.create(model="test", logprobs=1, **r), requests)
        )
    model = prenorm.Model(MODELS / "gpt2", threads=1)
    for request, reply in zip(requests, replies, strict=True):
        alone = model.generate(**request, top_logprobs=0)
        assert reply.choices[0].text == alone.text
        assert reply.choices[0].logprobs.token_logprobs == [p.logprob for p in alone.pieces if p.token >= 0]


def test_only_the_served_model_is_available(client):
    assert [model.id for model in client.models.list()] == [client.models.retrieve("test").id] == ["test"]
    for name in ("gpt2", str(MODELS / "gpt2"), "test:wiring=post"):
        with pytest.raises(openai.NotFoundError, match="only the model 'test'"):
            client.completions.create(model=name, prompt="a")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("frequency_penalty", 0.5),
        ("logit_bias", {"1": 5}),
        ("response_format", {"type": "json_object"}),
        ("tools", [{"type": "function", "function": {"name": "f"}}]),
        ("chat_template", "{{ 1 }}"),
        ("temperature", 3),
        ("temperature", "1"),
        ("n", 129),
        ("max_tokens", 160),
        ("max_tokens", 2**40),
        ("top_logprobs", 1),
        ("stop", ["a"] * 17),
        ("messages", []),
        ("messages", [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}]),
    ],
)
def test_rejected_parameter_is_named(client, name, value):
    with pytest.raises(openai.BadRequestError, match=name) as caught:
        client.chat.completions.create(**CHAT, extra_body={name: value})
    assert caught.value.param == name


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b"\xff",
        b"[" * 10000,
        b'{"prompt":"\\ud800"}',
        b'{"prompt":"a","top_p":NaN}',
        {"prompt": []},
    ]
    + [
        {"prompt": [[1], [300]], "stream": True},
        {"prompt": [300], "max_tokens": 0, "echo": True, "logprobs": 1},
    ]
    + [{"prompt": "a", "stop": ""}, {"prompt": "a", "stop": "\0"}, {"prompt": "a" * 200}],
    ids=lambda body: str(body)[:40],
)
def test_malformed_body_is_a_client_error(server, body):
    status, reply = server.fetch_json("/v1/completions", body)
    assert (status, reply["error"]["type"]) == (400, "invalid_request_error")


@pytest.mark.parametrize(
    ("expected_status", "request_options"),
    [
        (403, {"path": "/health", "headers": {"Host": "localhost.example:8080"}}),
        (404, {"path": "/v1/files"}),
        (405, {"method": "OPTIONS", "headers": {"Origin": "http://example.com"}}),
        (413, {"body": b"", "headers": {"Content-Length": str(5 << 20)}}),
        (413, {"body": iter([b" " * (1 << 20)] * 4 + [b" "])}),
        (415, {"body": {"prompt": "a"}, "headers": {"Content-Type": "text/plain"}}),
    ],
)
def test_guard_rejects_request(server, expected_status, request_options):
    status, reply = server.fetch_json(**{"path": "/v1/completions"} | request_options)
    assert (status, bool(reply["error"]["message"])) == (expected_status, True)


def test_embeddings_equal_the_library():
    texts = [f"a {'b ' * (index % 7)}" for index in range(70)]
    model = prenorm.Model(MODELS / "bert")
    with run_server(MODELS / "bert") as server:
        create = server.create_client().embeddings.create
        for options in ({}, {"encoding_format": "float"}):  # the client's default is base64
            reply = create(model="test", input=texts, **options)
            np.testing.assert_array_equal([item.embedding for item in reply.data], model.embed(texts))
        assert reply.usage.total_tokens == sum(len(model.tokenizer.encode(text)) for text in texts)
        with pytest.raises(openai.BadRequestError, match="dimensions"):
            create(model="test", input="a", dimensions=3)
        with pytest.raises(openai.BadRequestError, match="tokens"):
            create(model="test", input="a " * 1000)
        assert server.fetch_json("/v1/completions", {"prompt": "a"})[0] == 400
        status, reply = server.fetch_json("/v1/chat/completions", {"messages": CHAT["messages"]})
        assert (status, reply["error"]["message"]) == (400, "test has no chat template")
