"""Formats results as Markdown tables, and replaces the marked tables of a page."""

import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from peers.runner import BenchmarkError, Json, log_progress


@dataclass
class Report:
    data: Json = field(default_factory=dict)  # for --json
    failures: list[str] = field(default_factory=list)
    page: Path | None = None

    def add_failure(self, engine: str, cause: object) -> None:
        self.failures.append(f"{engine}: {cause}")
        log_progress(self.failures[-1])

    @contextmanager
    def record_failure(self, engine: str) -> Iterator[None]:
        try:
            yield
        except BenchmarkError as error:
            self.add_failure(engine, error)

    def format_versions(self) -> str:
        return ", ".join(" ".join(item) for item in self.data["versions"].items()) or "none installed"

    def add_table(self, name: str, title: str, header: list[str], rows: Iterable[list[str]]) -> None:
        """Prints the table, and writes it between `<!-- table: NAME -->` and `<!-- end -->` in the page."""
        text = print_table(title, header, rows)
        if self.page is None:
            return
        marker = f"<!-- table: {name} -->\n"
        content, count = re.subn(
            rf"(?s){marker}.*?(?=<!-- end -->)",
            lambda _: f"{marker}{text}\n\n",
            self.page.read_text(encoding="utf-8"),
        )
        if count == 0:
            self.add_failure(str(self.page), f"no <!-- table: {name} --> marker")
        self.page.write_text(content, encoding="utf-8")


def format_number(value: float | None, format_spec: str = ",.0f") -> str:
    return "-" if value is None else format(value, format_spec)


def format_samples(samples: Sequence[float] | None) -> str:
    """The median, and half of the range as a share of it."""
    if not samples:
        return "-"
    median = statistics.median(samples)
    spread = f" ±{(max(samples) - min(samples)) / 2 / median:.0%}" if len(samples) > 1 else ""
    return format(median, ",.0f" if median >= 100 else ".1f") + spread


def compute_median(samples: Sequence[float] | None) -> float:
    """Returns 0 without samples."""
    return statistics.median(samples or [0])


def compute_ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def format_ratio(
    numerators: Sequence[float] | None, denominators: Sequence[float] | None, format_spec: str = ".2f"
) -> str:
    return format_number(compute_ratio(compute_median(numerators), compute_median(denominators)), format_spec)


def print_table(title: str, header: list[str], rows: Iterable[list[str]]) -> str:
    """Returns the printed text."""
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    table = "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)
    text = f"\n{title}\n\n{table}"
    print(text, flush=True)
    return text
