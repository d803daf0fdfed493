"""The tiny checkpoints, and the results that transformers computed for them."""

import json
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
MODELS = FIXTURES / "models"


def load_golden(name):
    return json.loads((FIXTURES / "golden" / f"{name}.json").read_text())


def copy_model(name, directory, files):
    """Copies a checkpoint. A dict in `files` is merged into that JSON file; any other value replaces it."""
    shutil.copytree(MODELS / name, directory)
    for file_name, content in files.items():
        path = directory / file_name
        if isinstance(content, dict) and path.exists():
            content = json.loads(path.read_text()) | content
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), newline="")
    return directory
