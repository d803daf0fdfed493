"""Writes PyTorch's float64 results for each kind of norm to tests/fixtures/norms.json."""

import json
from pathlib import Path

import torch
from torch.nn import functional

BATCH, CHANNELS, LENGTH, GROUPS, EPS, MOMENTUM = 3, 6, 7, 2, 1e-5, 0.1


def main() -> None:
    torch.manual_seed(0)

    def draw_normal(*shape: int) -> torch.Tensor:
        return torch.randn(*shape).double()

    x = (draw_normal(BATCH, CHANNELS, LENGTH) + 2 * draw_normal(CHANNELS, 1)).float().double()
    update, gamma, beta = draw_normal(BATCH, CHANNELS, LENGTH), draw_normal(LENGTH), draw_normal(LENGTH)
    scale, shift = gamma[:CHANNELS], beta[:CHANNELS]
    mean, variance = draw_normal(CHANNELS), draw_normal(CHANNELS).abs()
    updated_mean, updated_variance = mean.clone(), variance.clone()
    tensors = {
        "x": x,
        "update": update,
        "gamma": gamma,
        "beta": beta,
        "running_mean": mean,
        "running_variance": variance,
        "layer": functional.layer_norm(1.5 * x + update, [LENGTH], gamma, beta, EPS),
        "rms": functional.rms_norm(x + update, [LENGTH], gamma, EPS),
        "group": functional.group_norm(x, GROUPS, scale, shift, EPS),
        "instance": functional.instance_norm(x, eps=EPS),
        "batch_running": functional.batch_norm(x, mean, variance, scale, shift, False, MOMENTUM, EPS),
        "batch": functional.batch_norm(x, updated_mean, updated_variance, scale, shift, True, MOMENTUM, EPS),
        "moved_mean": updated_mean,
        "moved_variance": updated_variance,
    }
    values = {
        name: [float(f"{v:.9g}") for v in tensor.flatten().tolist()] for name, tensor in tensors.items()
    }
    path = Path(__file__).parent.parent / "tests/fixtures/norms.json"
    path.write_text(json.dumps({"torch": torch.__version__, **values}) + "\n")


if __name__ == "__main__":
    main()
