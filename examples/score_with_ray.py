"""Scores the "text" of each line of a JSON Lines dataset, on a Ray cluster or on this machine."""

import argparse
from typing import Any

import ray

import prenorm


class Scorer:
    """Each Ray actor loads the model once."""

    def __init__(self, model_name: str, thread_count: int) -> None:
        self.model = prenorm.Model(model_name, threads=thread_count)

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        score = self.model.score(row["text"])
        return row | {"logprob": score.logprob, "perplexity": score.perplexity}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input_path")
    parser.add_argument("output_directory")
    parser.add_argument("-m", "--model", default="gpt2")
    parser.add_argument("-t", "--threads", type=int, default=1, help="of each actor")
    arguments = parser.parse_args()
    ray.data.read_json(arguments.input_path).map(
        Scorer,
        fn_constructor_args=(arguments.model, arguments.threads),
        num_cpus=arguments.threads,
        compute=ray.data.ActorPoolStrategy(min_size=1),
    ).write_json(arguments.output_directory)


if __name__ == "__main__":
    main()
