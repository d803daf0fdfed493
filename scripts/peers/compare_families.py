"""Float32 throughput of the families that `model` and `embed` do not cover, in alternating rounds."""

from peers.report import Report, compute_ratio, format_number, print_table
from peers.runner import Json, Runner

ENCODERS = {
    "distilbert": "distilbert/distilbert-base-uncased",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
    "vit": "google/vit-base-patch16-224",
}

# The published layer shapes, with random weights. The depth and the vocabulary are cut by the same factor,
# which keeps the head's share of the work.
DECODERS: dict[str, Json] = {
    "qwen2": {  # a quarter of Qwen2.5-0.5B
        **{"num_hidden_layers": 6, "vocab_size": 37984, "hidden_size": 896, "intermediate_size": 4864},
        **{"num_attention_heads": 14, "num_key_value_heads": 2, "tie_word_embeddings": True},
    },
    "qwen3": {  # a quarter of Qwen3-0.6B
        **{"num_hidden_layers": 7, "vocab_size": 37984, "hidden_size": 1024, "intermediate_size": 3072},
        **{"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "tie_word_embeddings": True},
    },
    "olmo2": {  # an eighth of OLMo-2-0425-1B
        **{"num_hidden_layers": 2, "vocab_size": 12544, "hidden_size": 2048, "intermediate_size": 8192},
        **{"num_attention_heads": 16, "num_key_value_heads": 16, "eos_token_id": 2},
    },
    "gemma3_text": {  # a third of gemma-3-270m
        **{"num_hidden_layers": 6, "vocab_size": 87381, "hidden_size": 640, "intermediate_size": 2048},
        **{"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 256, "sliding_window": 512},
    },
}
FAMILIES = [*ENCODERS, *DECODERS]
ENGINES = ["pytorch", "onnxruntime", "ctranslate2"]


def compare_families(runner: Runner, report: Report, families: list[str]) -> None:
    # One process loads every baseline engine, so that the imports are paid once.
    result = runner.time_function(
        "family_peers.measure_families",
        families=families,
        binary=runner.binary,
        work_directory=runner.work_directory,
    )
    report.data["results"] = result["results"]
    report.failures += result["failures"]
    rows = []
    for record in result["results"]:
        speeds = record["tokens_per_second"]
        speedup = compute_ratio(speeds.get("prenorm"), max(speeds.get(engine, 0) for engine in ENGINES))
        cells = [format_number(speeds.get(engine), ",.1f") for engine in ["prenorm", *ENGINES]]
        rows.append(
            [record["family"], record["name"], str(record["tokens"]), *cells, format_number(speedup, ".2f")]
        )
    header = ["family", "phase", "tokens", "prenorm", *ENGINES, "prenorm / best baseline"]
    print_table(f"Tokens/s in float32 on one sequence, the best of {runner.run_count} rounds", header, rows)
    print("\nDecoding is plain. Decoders have random weights, and a fraction of a published model's layers.")
