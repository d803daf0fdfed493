"""Residual add + norm, giving both the sum and its norm, at the shapes of `prenorm bench norm`."""

from peers.report import Report, compute_ratio, format_number, print_table
from peers.runner import BenchmarkError, Json, Runner

PEERS = {
    "pytorch": "torch_peer.time_eager_norm",
    "torch.compile": "torch_peer.time_compiled_norm",
    "onnxruntime": "onnxruntime_peer.time_norm",
}
PYTORCH_SHARE = "pytorch-share"


def time_baseline(runner: Runner, report: Report, peer: str, results: list[Json]) -> None:
    """Adds the engine's nanoseconds to `results`. Each kind and type gets a process, so that one can fail."""
    for kind, element_type in dict.fromkeys((result["kind"], result["type"]) for result in results):
        group = [result for result in results if (result["kind"], result["type"]) == (kind, element_type)]
        # Largest first: torch.compile decides on threads from the first shape that it sees.
        group.sort(key=lambda result: -result["rows"] * result["width"])
        shapes = [[result["rows"], result["width"]] for result in group]
        try:
            times = runner.time_function(PEERS[peer], kind=kind, element_type=element_type, shapes=shapes)[
                "seconds"
            ]
        except BenchmarkError as error:
            report.add_failure(f"{peer}, {kind}, {element_type}", error)
            continue
        for result, seconds in zip(group, times, strict=True):
            result["peers_ns"][peer] = seconds * 1e9


def run_sweep(runner: Runner, report: Report, peers: list[str], options: list[str]) -> None:
    results = [
        result | {"peers_ns": {}} for result in runner.run_prenorm("bench", "norm", *options)["results"]
    ]
    report.data["results"] = results
    for peer in peers:
        time_baseline(runner, report, peer, results)

    def format_row(result: Json) -> list[str]:
        times = [result["fused_ns"], result["unfused_ns"], result["stream_ns"]]
        times += [result["peers_ns"].get(peer) for peer in peers]
        fastest = min(result["peers_ns"].values(), default=None)
        return [
            *(str(result[key]) for key in ("kind", "type", "rows", "width")),
            *(format_number(compute_ratio(time, 1000), ",.2f") for time in times),
            format_number(compute_ratio(fastest, result["fused_ns"]), ".2f"),
            format_number(compute_ratio(result["stream_ns"], fastest), ".0%"),
        ]

    header = ["norm", "type", "rows", "width", "prenorm", "unfused", "stream", *peers]
    header += ["best baseline / prenorm", "best baseline's share of stream speed"]
    print_table("Add + norm, microseconds", header, map(format_row, results))


def report_pytorch_share(runner: Runner, report: Report) -> None:
    models = {runner.model: runner.model_directory, "random, width 4096, 2 layers": None}
    shares = report.data["pytorch_share"] = {}
    for label, directory in models.items():
        try:
            shares[label] = runner.time_function("torch_peer.measure_norm_share", directory=directory)
        except BenchmarkError as error:
            report.add_failure(f"{PYTORCH_SHARE}, {label}", error)
    rows = [[label, f"{share['prefill']:.2%}", f"{share['decode']:.2%}"] for label, share in shares.items()]
    print_table("Add + LayerNorm's share of a PyTorch pass, float32", ["model", "prefill", "decode"], rows)


def compare_norms(runner: Runner, report: Report, names: list[str], options: list[str]) -> None:
    if peers := [name for name in names if name in PEERS]:
        run_sweep(runner, report, peers, options)
    if PYTORCH_SHARE in names:
        report_pytorch_share(runner, report)
