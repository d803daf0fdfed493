import json
import os
import subprocess
import sys

import pytest
from fixtures import MODELS, ROOT, load_golden


@pytest.mark.integration
def test_ray_example_matches_transformers(tmp_path):
    golden = load_golden("python")["score"]
    rows = [{"id": index, "text": golden["context"] + golden["continuation"]} for index in range(20)]
    (tmp_path / "input.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    command = [
        sys.executable,
        ROOT / "examples/score_with_ray.py",
        tmp_path / "input.jsonl",
        tmp_path / "output",
    ]
    # Without this file in HOME, Ray queries cloud metadata addresses, even with usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = os.environ | {
        "HOME": str(tmp_path),
        "PYTHONPATH": str(ROOT / "python"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ADDRESS": "local",
    }
    subprocess.run([*command, "-m", MODELS / "gpt2"], env=environment, check=True, timeout=300)
    results = [
        json.loads(line) for path in (tmp_path / "output").iterdir() for line in path.read_text().splitlines()
    ]
    assert sorted(row["id"] for row in results) == list(range(20))
    assert [row["logprob"] for row in results] == pytest.approx([sum(golden["logprobs"])] * 20, abs=1e-3)
