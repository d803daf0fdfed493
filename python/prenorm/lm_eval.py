"""The lm-evaluation-harness model `prenorm`. Importing this module registers it.

`python -m prenorm.lm_eval` is the harness's command with this model available.
"""

import json
import random
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from lm_eval.__main__ import cli_evaluate
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from prenorm.model import Model

DEFAULT_MAX_TOKENS = 256
# transformers' names, and prenorm's.
SAMPLING_KEYS = {
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "repeat_penalty",
}


@register_model("prenorm")  # type: ignore[untyped-decorator, unused-ignore]
class PrenormLM(TemplateLM):  # type: ignore[misc, unused-ignore]
    """Encodes, truncates and stops as the `hf` model does. The engine chooses its own batch sizes."""

    def __init__(
        self,
        pretrained: str | Model = "gpt2",
        device: str = "cpu",
        max_length: int | None = None,
        batch_size: object = None,
        max_batch_size: object = None,
        **options: Any,
    ) -> None:
        super().__init__()
        device = device.removesuffix(":0")
        self.model = pretrained if isinstance(pretrained, Model) else Model(pretrained, device, **options)
        self.max_length: int = max_length or self.model.info.context

    @property
    def eot_token_id(self) -> int:
        token = self.model.tokenizer.get_special_token("eos")
        return int(self.model.info.bos_token if token is None else token)

    @property
    def prefix_token_id(self) -> int:
        token = self.model.tokenizer.get_special_token("bos")
        return self.eot_token_id if token is None else token

    @property
    def tokenizer_name(self) -> str:
        return self.model.name.replace("/", "__")

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        return json.dumps(self.model.chat_template.sources) if chat_template else None

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        text = self.model.chat_template.render(chat_history, add_generation_prompt)
        if add_generation_prompt:
            return text
        content = chat_history[-1]["content"]  # the last message is left open, for the model to continue
        content = content if content in text else content.strip()
        return text[: text.rindex(content) + len(content)]

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> list[int]:
        if add_special_tokens is None:
            return self.model.tokenizer.encode_prompt(string)
        return self.model.tokenizer.encode(string, add_special_tokens)

    def _score_pairs(self, pairs: list[tuple[list[int], list[int]]]) -> Iterator[tuple[float, bool]]:
        # Tokens are dropped from the left. The last one is not an input, so max_length + 1 of them fit.
        fitted = [
            (left[max(0, len(left) + len(right) - self.max_length - 1) :], right) for left, right in pairs
        ]
        return ((score.logprob, bool(score.is_greedy)) for score in self.model.score_batch(fitted))

    def _loglikelihood_tokens(self, requests: list[Any], **_: Any) -> list[tuple[float, bool]]:
        results = list(self._score_pairs([(context, continuation) for _, context, continuation in requests]))
        for (key, *_tokens), result in zip(requests, results, strict=True):
            self.cache_hook.add_partial("loglikelihood", key, result)
        return results

    def loglikelihood_rolling(self, requests: list[Any], disable_tqdm: bool = False) -> list[float]:
        results = []
        for request in requests:
            windows = get_rolling_token_windows(
                self.tok_encode(request.args[0]), self.prefix_token_id, self.max_length, 1
            )
            results.append(
                sum(logprob for logprob, _ in self._score_pairs(list(map(make_disjoint_window, windows))))
            )
            self.cache_hook.add_partial("loglikelihood_rolling", request.args, results[-1])
        return results

    def _prepare_generation(
        self, context: str, arguments: dict[str, Any]
    ) -> tuple[list[int], dict[str, Any]]:
        settings: dict[str, Any] = dict(normalize_gen_kwargs(arguments, DEFAULT_MAX_TOKENS))
        max_tokens, until = settings.pop("max_gen_toks"), settings.pop("until")
        settings.pop("do_sample")  # normalize_gen_kwargs has applied it to the temperature
        if settings.pop("num_beams", 1) != 1 or settings.keys() - SAMPLING_KEYS.keys():
            raise ValueError(
                f"prenorm supports only {', '.join(SAMPLING_KEYS)}, but the task has {arguments}"
            )
        if max_tokens >= self.max_length:
            raise ValueError(f"max_gen_toks is {max_tokens}, but must be below max_length, {self.max_length}")
        options = {"temperature": 0} | {SAMPLING_KEYS[key]: value for key, value in settings.items()}
        stops = [*filter(None, [*until, self.model.tokenizer.decode([self.eot_token_id])])]
        # The harness seeds the `random` module.
        options = {**options, "max_tokens": max_tokens, "stop": stops, "seed": random.getrandbits(32)}
        return self.tok_encode(context)[max_tokens - self.max_length :], options

    def generate_until(self, requests: list[Any], disable_tqdm: bool = False) -> list[str]:
        prepared = [self._prepare_generation(*request.args) for request in requests]
        with closing(self.model.open_scheduler()) as scheduler:
            submitted = [scheduler.submit(tokens, **options) for tokens, options in prepared]
            while scheduler.active_count:
                scheduler.run_step()
        texts = []
        for request, result, (_, options) in zip(requests, submitted, prepared, strict=True):
            text = self.model.tokenizer.decode(result.get_completion().tokens, skip_special=True)
            texts.append(postprocess_generated_text(text, options["stop"], None))
            self.cache_hook.add_partial("generate_until", request.args, texts[-1])
        return texts


if __name__ == "__main__":
    # The harness's default device is "cuda:0".
    if len(sys.argv) > 2 and sys.argv[1] not in ("ls", "validate") and "--device" not in " ".join(sys.argv):
        sys.argv.append("--device=cpu")
    cli_evaluate()
