"""CTranslate2."""

import json
import statistics
from functools import partial
from pathlib import Path

import ctranslate2
from tokenizers import Tokenizer

from peers.runner import Json
from peers.timing import SAMPLER, Generate, measure_seconds


def convert_checkpoint(directory: str, output: str) -> Json:
    ctranslate2.converters.TransformersConverter(directory).convert(
        output, quantization="float32", force=True
    )
    return {}


def load_generator(path: str, compute_type: str, thread_count: int) -> Generate:
    generator = ctranslate2.Generator(
        path, compute_type=compute_type, inter_threads=1, intra_threads=thread_count
    )
    vocabulary = json.loads((Path(path) / "vocabulary.json").read_text(encoding="utf-8"))

    sampler = {f"sampling_{name.replace('_', '')}": value for name, value in SAMPLER.items()}

    def generate_tokens(prompt: list[int], count: int, seed: int) -> None:
        ctranslate2.set_random_seed(seed)
        prompt_tokens = [vocabulary[token] for token in prompt]
        [result] = generator.generate_batch(
            [prompt_tokens], max_length=count, end_token=[], include_prompt_in_result=False, **sampler
        )
        if len(result.sequences_ids[0]) != count:
            raise RuntimeError(f"CTranslate2 generated {len(result.sequences_ids[0])} tokens, not {count}")

    return generate_tokens


def time_translation(
    path: str, directory: str, texts: list[str], count: int, thread_count: int, run_count: int
) -> Json:
    translator = ctranslate2.Translator(
        path, compute_type="float32", inter_threads=1, intra_threads=thread_count
    )
    tokenizer = Tokenizer.from_file(f"{directory}/tokenizer.json")
    prompts = [tokenizer.encode(text).tokens for text in texts]
    run = partial(
        translator.translate_batch, beam_size=1, min_decoding_length=count, max_decoding_length=count
    )
    return {
        "alone": count / statistics.median(measure_seconds(partial(run, [prompt]), 1) for prompt in prompts),
        "together": len(prompts) * count / measure_seconds(partial(run, prompts), run_count),
    }
