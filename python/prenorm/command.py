"""What runs in the `prenorm` command: model names, downloads, `compare` and `profile`."""

import html
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from prenorm.library import NATIVE_DIRECTORY, Error

EXECUTABLE = NATIVE_DIRECTORY / "prenorm"


def main() -> None:
    os.execv(EXECUTABLE, ["prenorm", *sys.argv[1:]])


def _format_flags(options: Mapping[str, object]) -> Iterator[str]:
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        if isinstance(value, list | tuple):
            values = [",".join(map(str, value))] if key in ("depths", "lens_positions") else value
            yield from (f"{flag}={item}" for item in values)
        elif value is not None and value is not False:
            yield flag if value is True else f"{flag}={value}"


def run_command(arguments: Sequence[str], options: Mapping[str, object]) -> dict[str, Any]:
    """Returns the command's JSON output. Each key of `options` is a flag, with `_` for `-`."""
    command = [str(EXECUTABLE), *arguments, *_format_flags(options), "--json", "--quiet"]
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    lines = [line.removeprefix("prenorm: ") for line in process.stderr.decode(errors="replace").splitlines()]
    if process.returncode != 0:
        message = "\n".join(lines) or f"prenorm {arguments[0]} ended with status {process.returncode}"
        raise Error(message, "PN_INVALID" if process.returncode == 2 else None)
    for line in lines:
        warnings.warn(line.removeprefix("warning: "), stacklevel=4)
    return dict(json.loads(process.stdout))


class Report(dict[str, Any]):
    """A command's JSON output. `html` is its page of charts, which Jupyter displays."""

    html: str

    def _repr_html_(self) -> str:
        # The frame isolates the page's styles from the notebook's.
        attributes = 'title="prenorm report" sandbox style="width: 100%; height: 44rem; border: 0"'
        return f'<iframe {attributes} srcdoc="{html.escape(self.html)}"></iframe>'


def create_report(arguments: Sequence[str], text: str | None, options: Mapping[str, object]) -> Report:
    with tempfile.TemporaryDirectory() as directory:
        page_path = Path(str(options.get("html") or Path(directory, "report.html")))
        options = {**options, "html": page_path}
        if text is not None:
            text_path = Path(directory, "text")
            text_path.write_bytes(text.encode())
            options["binary_file"] = text_path
        report = Report(run_command(arguments, options))
        report.html = page_path.read_text(encoding="utf-8")
    return report


def compare(*models: str | os.PathLike[str], text: str | None = None, **options: object) -> Report:
    """Runs `prenorm compare` on model names. `options` are its flags, such as `depths=[6, 12]`."""
    return create_report(["compare", *map(str, models)], text, options)
