"""Writes tests/fixtures/golden/python.json: transformers' results for the Python package's tests."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PLAIN_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
# Every setting, filter and tag that transformers adds to Jinja2.
FULL_TEMPLATE = """\
{% set state = namespace(count=0) %}
{% if tools %}{{ tools | tojson }}{{ tools[0] | tojson(indent=1, sort_keys=True) }}{% endif %}
{% for message in messages %}
    {% if message.role == 'system' %}{% continue %}{% endif %}
    {% set state.count = state.count + 1 %}
    {% if message.role == 'assistant' %}
        {% generation %}[{{ message.thinking }}|{{ message.reasoning_content }}]{% endgeneration %}
    {% endif %}
  {{ message.content is defined }} {{ message.content | trim }}{{ eos_token }}{{ pad_token }}
{% endfor %}
{{ state.count }} {{ documents is none }} {{ enable_thinking }} {{ strftime_now('%%') }}
"""
QUESTION = [{"role": "user", "content": "What is layer normalization?"}]
CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": " <b>café</b> & {{ 7 * 7 }}\r\n"},
    {"role": "assistant", "content": None, "reasoning": "none"},
]
TOOLS = [{"name": "é<>&'", "description": "a tool"}]
NAMED_TEMPLATES = {"default": PLAIN_TEMPLATE, "tool_use": FULL_TEMPLATE}
RENDER_CASES: list[dict[str, Any]] = [
    {"template": PLAIN_TEMPLATE, "variables": {}},
    {"template": PLAIN_TEMPLATE, "variables": {"add_generation_prompt": False}},
    {"template": FULL_TEMPLATE, "variables": {"tools": TOOLS, "enable_thinking": False}},
    {"template": NAMED_TEMPLATES, "variables": {}},
    {"template": NAMED_TEMPLATES, "variables": {"tools": TOOLS}},
]


def run_chat(model: Any, tokenizer: Any) -> dict[str, object]:
    inputs = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_tensors="pt")
    prompt = inputs["input_ids"][0].tolist()
    tokens = model.generate(**inputs, max_new_tokens=24, do_sample=False)[0, len(prompt) :].tolist()
    return {"prompt_tokens": prompt, "text": tokenizer.decode(tokens, skip_special_tokens=True)}


def run_score(model: Any, tokenizer: Any) -> dict[str, object]:
    context, continuation = "The cat sat", " on the mat."
    context_length, tokens = len(tokenizer.encode(context)), tokenizer.encode(context + continuation)
    logprobs = model(torch.tensor([tokens])).logits[0, :-1].log_softmax(-1)
    top = logprobs.topk(3)
    return {
        "context": context,
        "continuation": continuation,
        "context_length": context_length,
        "tokens": tokens,
        "logprobs": logprobs[range(len(tokens) - 1), tokens[1:]].tolist(),
        "top_tokens": top.indices.tolist(),
        "top_logprobs": top.values.tolist(),
    }


def load_checkpoint(name: str) -> tuple[Any, Any]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(name)


def main() -> None:
    model, tokenizer = load_checkpoint(str(FIXTURES / "models" / "gpt2"))
    renders = []
    for case in RENDER_CASES:
        tokenizer.chat_template = case["template"]
        variables = {"add_generation_prompt": True, **case["variables"]}
        renders.append(
            {**case, "text": tokenizer.apply_chat_template(CONVERSATION, tokenize=False, **variables)}
        )
    tokenizer.chat_template = PLAIN_TEMPLATE
    golden = {
        "versions": {"torch": torch.__version__, "transformers": transformers.__version__},
        "conversation": CONVERSATION,
        "renders": renders,
        "question": QUESTION,
        "chat": {"template": PLAIN_TEMPLATE, **run_chat(model, tokenizer)},
        "real_chat": {"model": REAL_MODEL, **run_chat(*load_checkpoint(REAL_MODEL))},
        "score": run_score(model, tokenizer),
    }
    (FIXTURES / "golden" / "python.json").write_text(json.dumps(golden, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    with torch.no_grad():
        main()
