"""OpenVINO, with OpenVINO GenAI for generation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import openvino
import openvino_genai
from numpy.typing import NDArray

from peers.timing import SAMPLER, Generate

PROPOSAL_COUNT = 4
MAX_NGRAM_SIZE = 3


def load_generator(path: str, thread_count: int, uses_lookup: bool = False, draft_path: str = "") -> Generate:
    properties: dict[str, Any] = {"INFERENCE_NUM_THREADS": thread_count}
    options = SAMPLER | {"do_sample": True, "ignore_eos": True, "eos_token_id": 0}
    if uses_lookup:
        properties["prompt_lookup"] = True
        options |= {"num_assistant_tokens": PROPOSAL_COUNT, "max_ngram_size": MAX_NGRAM_SIZE}
    if draft_path:
        properties["draft_model"] = openvino_genai.draft_model(draft_path, "CPU", **properties)
        options["num_assistant_tokens"] = PROPOSAL_COUNT
    scheduler = openvino_genai.SchedulerConfig()  # selects paged attention
    scheduler.enable_prefix_caching = False
    scheduler.max_num_batched_tokens = 1024
    pipeline = openvino_genai.LLMPipeline(path, "CPU", scheduler_config=scheduler, **properties)

    def generate_tokens(prompt: list[int], count: int, seed: int) -> list[int]:
        config = openvino_genai.GenerationConfig(max_new_tokens=count, rng_seed=seed, **options)
        result: Any = pipeline.generate(openvino.Tensor(np.array([prompt], np.int64)), config)
        if len(result.tokens[0]) != count:
            raise RuntimeError(f"OpenVINO generated {len(result.tokens[0])} tokens, not {count}")
        return list(result.tokens[0])

    return generate_tokens


def load_encoder(path: str, thread_count: int) -> Callable[[dict[str, NDArray[Any]]], object]:
    properties = {"INFERENCE_NUM_THREADS": thread_count, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", properties).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)
