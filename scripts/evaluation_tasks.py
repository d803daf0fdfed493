"""Three lm-evaluation-harness tasks on local LAMBADA and WikiText-2 files, one for each kind of request."""

import json
from pathlib import Path
from typing import Any

import datasets
import lm_eval
from lm_eval.tasks import TaskManager

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"


def create_task(name: str, data_directory: Path, document_count: int) -> dict[str, Any]:
    if name == "rolling":  # each document takes two of GPT-2's windows
        text = (data_directory / "wikitext2-test.txt").read_text(encoding="utf-8")
        documents = [{"text": text[6000 * index : 6000 * (index + 1)]} for index in range(document_count)]
        settings = {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "text"}
    else:
        lines = (data_directory / "lambada-500.jsonl").read_text(encoding="utf-8").splitlines()
        parts = [json.loads(line)["text"].rpartition(" ") for line in lines[:document_count]]
        documents = [{"context": context, "word": space + word} for context, space, word in parts]
        settings = {"output_type": "loglikelihood", "doc_to_text": "context", "doc_to_target": "word"}
    task: dict[str, Any] = {"task": name, "test_split": "test", **settings}
    task["custom_dataset"] = lambda **_: {"test": datasets.Dataset.from_list(documents)}
    if name == "generation":
        task["output_type"] = "generate_until"
        task["generation_kwargs"] = {"until": [".", "\n"], "max_gen_toks": 32, "do_sample": False}
    return task


def run_task(model: Any, task: dict[str, Any]) -> list[Any]:
    """The model's response to each document."""
    manager = TaskManager(include_defaults=False)  # indexing the built-in tasks is slow
    results = lm_eval.simple_evaluate(model, tasks=[dict(task)], task_manager=manager, bootstrap_iters=0)
    return [sample["filtered_resps"][0] for sample in results["samples"][task["task"]]]
