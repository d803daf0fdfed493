"""Trains small language models that differ only in where the norm is placed.

Runs with the same seed share the tokenizer, the initial random draws and the batches. A sweep finds each
wiring's best learning rate and warm-up. Longer runs then use those settings, one per seed. Those of seed 0
are saved as Hugging Face checkpoints in OUTPUT_DIRECTORY. Losses and statistics go to training.json.
The defaults made the models in models/.
"""

import argparse
import json
import math
import re
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import tokenizers
import torch
from torch import Tensor, nn
from torch.nn import functional

VOCAB_SIZE, CONTEXT_LENGTH, WIDTH, HEAD_COUNT, LAYER_COUNT = 4096, 256, 120, 3, 12
EMBEDDING_SCALE = WIDTH**0.5
LAST_NORM_BETA = 0.5
EPS = 1e-5
QUERY_BLOCK_LENGTH = 64
EOS_TOKEN = "<|endoftext|>"
WIRINGS = ("pre", "post", "deepnorm")
SWEEP_WINDOW_STRIDE = 12  # the sweep is scored on every twelfth validation window
MAX_SWEEP_EXTENSIONS = 2
WARMUP_FRACTION = 0.2
CURVE_POINT_COUNT = 100
STATISTICS_WINDOW_COUNT = 32
DEEPNORM_ALPHA = (2 * LAYER_COUNT) ** 0.25
DEEPNORM_BETA = (8 * LAYER_COUNT) ** -0.25
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
START_TIME = time.monotonic()

Record = dict[str, Any]


@dataclass(frozen=True)
class RunConfig:
    wiring: str
    learning_rate: float
    warmup_steps: int
    step_count: int
    batch_size: int
    seed: int = 0


@dataclass(frozen=True)
class Corpus:
    tokenizer: tokenizers.Tokenizer
    training_tokens: Tensor
    validation_windows: Tensor  # [window_count][CONTEXT_LENGTH + 1]
    validation_bytes_per_token: float


class Block(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, wiring: str) -> None:
        super().__init__()
        self.is_pre_norm = wiring == "pre"
        # A tensor, so that Post-Norm and DeepNorm share one compiled graph.
        self.alpha = nn.Buffer(
            torch.tensor(DEEPNORM_ALPHA if wiring == "deepnorm" else 1.0), persistent=False
        )
        self.ln_1, self.ln_2 = nn.LayerNorm(WIDTH, EPS), nn.LayerNorm(WIDTH, EPS)
        self.attn = nn.ModuleDict({"c_attn": nn.Linear(WIDTH, 3 * WIDTH), "c_proj": nn.Linear(WIDTH, WIDTH)})
        self.mlp = nn.ModuleDict({"c_fc": nn.Linear(WIDTH, 4 * WIDTH), "c_proj": nn.Linear(4 * WIDTH, WIDTH)})

    def run_attention(self, x: Tensor) -> Tensor:
        """Each block of queries skips the keys after it, which PyTorch's fused CPU kernel does not."""
        queries, keys, values = (
            self.attn["c_attn"](x).unflatten(-1, (3, HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4).contiguous()
        )
        positions = torch.arange(CONTEXT_LENGTH, device=x.device)
        blocks = []
        for start in range(0, CONTEXT_LENGTH, QUERY_BLOCK_LENGTH):
            end = start + QUERY_BLOCK_LENGTH
            scores = queries[:, :, start:end] @ keys[:, :, :end].mT * queries.shape[-1] ** -0.5
            scores = scores.masked_fill(positions[start:end, None] < positions[:end], -math.inf)
            blocks.append(scores.softmax(-1) @ values[:, :, :end])
        update: Tensor = self.attn["c_proj"](torch.cat(blocks, 2).transpose(1, 2).flatten(2))
        return update

    def run_ffn(self, x: Tensor) -> Tensor:
        """GPT-2's GELU, with (1 + tanh(u)) / 2 written as sigmoid(2u), which is faster on a CPU."""
        x = self.mlp["c_fc"](x)
        update: Tensor = self.mlp["c_proj"](x * torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))
        return update

    def forward(self, x: Tensor, update_ratios: list[Tensor] | None = None) -> Tensor:
        """Appends each sublayer's per-token |update| / |alpha x| to `update_ratios`, if it is given."""
        for norm, sublayer in ((self.ln_1, self.run_attention), (self.ln_2, self.run_ffn)):
            update = sublayer(norm(x) if self.is_pre_norm else x)
            if update_ratios is not None:
                update_ratios.append(update.norm(dim=-1) / (self.alpha * x).norm(dim=-1))
            x = x + update if self.is_pre_norm else norm(self.alpha * x + update)
        return x


class Decoder(nn.Module):  # type: ignore[misc, unused-ignore]
    """Matrices start from N(0, 1 / (4 fan-in)), about GPT-2's scale, and biases from zero.

    As in Vaswani et al., embeddings are multiplied by sqrt(WIDTH) to an RMS of 1. The head is not tied, and
    starts at the token frequencies of `tokens`. Without these, Post-Norm and DeepNorm learn nothing but those
    frequencies in a short sweep, at any learning rate.
    """

    def __init__(self, wiring: str, seed: int, tokens: Tensor) -> None:
        super().__init__()
        self.wte, self.wpe = nn.Embedding(VOCAB_SIZE, WIDTH), nn.Embedding(CONTEXT_LENGTH, WIDTH)
        self.h = nn.ModuleList(Block(wiring) for _ in range(LAYER_COUNT))
        self.ln_f = nn.LayerNorm(WIDTH, EPS) if wiring == "pre" else nn.Identity()
        self.lm_head = nn.Linear(WIDTH, VOCAB_SIZE, bias=False)
        generator = torch.Generator().manual_seed(seed)
        for name, parameter in self.state_dict().items():
            if parameter.dim() == 2:
                gain = {"wte.weight": 1, "wpe.weight": 0.25}.get(name, 0.5)
                parameter.normal_(0, gain * parameter.shape[1] ** -0.5, generator=generator)
                if wiring == "deepnorm" and name.startswith("h."):  # all but the query and key projections
                    parameter[2 * WIDTH if "c_attn" in name else 0 :] *= DEEPNORM_BETA
            elif name.endswith("bias"):
                parameter.zero_()
        # The head has no bias, but a normalized vector sums to zero, so the last norm's beta can act as one.
        log_counts = (torch.bincount(tokens, minlength=VOCAB_SIZE).cpu() + 100.0).log()
        last_norm_name = "ln_f" if wiring == "pre" else f"h.{LAYER_COUNT - 1}.ln_2"
        self.state_dict()[f"{last_norm_name}.bias"].fill_(LAST_NORM_BETA)
        head = self.lm_head.weight.detach()
        head += (log_counts - log_counts.mean())[:, None] / (WIDTH * LAST_NORM_BETA) - head.mean(
            1, keepdim=True
        )

    def embed_inputs(self, windows: Tensor) -> Tensor:
        embeddings: Tensor = (self.wte(windows[:, :-1]) + self.wpe.weight) * EMBEDDING_SCALE
        return embeddings

    def compute_head_loss(self, x: Tensor, windows: Tensor) -> Tensor:
        logits = self.lm_head(self.ln_f(x))
        return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())

    def compute_loss(self, windows: Tensor) -> Tensor:
        x = self.embed_inputs(windows)
        for block in self.h:
            x = run_compiled_block(block, x) if self.training else block(x)
        return (compute_compiled_head_loss if self.training else Decoder.compute_head_loss)(self, x, windows)


run_compiled_block: Any = torch.compile(Block.forward, dynamic=False, fullgraph=True)
compute_compiled_head_loss = torch.compile(Decoder.compute_head_loss, dynamic=False, fullgraph=True)


@dataclass(frozen=True)
class TrainedModel:
    config: RunConfig
    model: Decoder
    losses: Tensor  # [step_count]


def train_model(config: RunConfig, tokens: Tensor) -> TrainedModel:
    model = Decoder(config.wiring, config.seed, tokens).to(DEVICE)
    windows = tokens.unfold(0, CONTEXT_LENGTH + 1, 1)
    generator = torch.Generator().manual_seed(config.seed)
    offsets = torch.randint(len(windows), (config.step_count, config.batch_size), generator=generator)
    steps = torch.arange(config.step_count)
    warmup = ((steps + 1) / max(config.warmup_steps, 1)).clamp(max=1)
    cosine_decay = (1 + torch.cos(math.pi * steps / config.step_count)) / 2
    groups = [
        {"params": [p for p in model.parameters() if p.dim() == rank], "weight_decay": decay}
        for rank, decay in ((1, 0.0), (2, 0.1))
    ]
    learning_rate = torch.zeros((), device=DEVICE)
    optimizer = torch.optim.AdamW(groups, learning_rate, (0.9, 0.98), fused=True)
    losses = []
    for batch_offsets, rate in zip(offsets, config.learning_rate * warmup * cosine_decay, strict=True):
        optimizer.zero_grad()
        learning_rate.copy_(rate)
        loss = model.compute_loss(windows[batch_offsets])
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.detach())
    return TrainedModel(config, model, torch.stack(losses).cpu())


def log_progress(message: str) -> None:
    print(f"{time.monotonic() - START_TIME:4.0f} s  {message}", flush=True)


def round_values(values: list[float]) -> list[float | None]:
    """Rounds to 5 significant digits. JSON has no NaN or infinity, so those become null."""
    return [float(f"{value:.5g}") if math.isfinite(value) else None for value in values]


@torch.no_grad()  # type: ignore[untyped-decorator, unused-ignore]
def evaluate_run(trained: TrainedModel, corpus: Corpus) -> Record:
    model, windows = trained.model.eval(), corpus.validation_windows
    batches = torch.split(windows, 8)
    loss = sum(float(model.compute_loss(batch)) * len(batch) for batch in batches) / len(windows)
    rounded_loss, bits_per_byte = round_values([loss, loss / math.log(2) / corpus.validation_bytes_per_token])
    chunks = trained.losses.tensor_split(min(CURVE_POINT_COUNT, trained.config.step_count))
    log_progress(f"{' '.join(map(str, asdict(trained.config).values()))}: validation loss {loss:.4f}")
    return {
        **asdict(trained.config),
        "validation_loss": rounded_loss,
        "validation_bits_per_byte": bits_per_byte,
        "training_loss": round_values([float(chunk.mean()) for chunk in chunks]),
    }


def compute_unigram_bits_per_byte(corpus: Corpus) -> float:
    """The validation loss of the token frequencies alone, to which a run falls back when it diverges."""
    counts = torch.bincount(corpus.training_tokens, minlength=VOCAB_SIZE) + 1.0
    bits = -(counts / counts.sum()).log2()[corpus.validation_windows[:, 1:]].mean()
    return round(float(bits) / corpus.validation_bytes_per_token, 4)


def measure_layers(model: Decoder, windows: Tensor) -> Record:
    """Activation statistics are means over tokens, without the first token of each window."""
    model.zero_grad()
    x = model.embed_inputs(windows)
    residual_rms, update_ratios = [], []
    for block in model.h:
        sublayer_ratios: list[Tensor] = []
        x = block(x, sublayer_ratios)
        residual_rms.append(float(x.detach()[:, 1:].square().mean(-1).sqrt().mean()))
        update_ratios.append(float(torch.stack(sublayer_ratios).detach()[..., 1:].mean()))
    torch.autograd.backward(model.compute_head_loss(x, windows))
    gradients = [
        {name: p.grad for name, p in block.named_parameters() if p.grad is not None} for block in model.h
    ]
    return {
        "residual_rms": round_values(residual_rms),
        "update_ratio": round_values(update_ratios),
        "gradient_norm": round_values([float(nn.utils.get_total_norm(g.values())) for g in gradients]),
        "ffn_output_gradient_norm": round_values([float(g["mlp.c_proj.weight"].norm()) for g in gradients]),
    }


def find_best_run(runs: list[Record]) -> Record:
    return min(runs, key=lambda run: run["validation_loss"] or math.inf)


def sweep_learning_rates(base: RunConfig, rates: list[float], corpus: Corpus) -> list[Record]:
    """Runs `rates` with and without warm-up, and extends the range where an end of it is best."""
    warmups = (0, round(base.step_count * WARMUP_FRACTION))
    pending = [replace(base, learning_rate=rate, warmup_steps=w) for w in warmups for rate in rates]
    runs: list[Record] = []
    for _ in range(1 + MAX_SWEEP_EXTENSIONS):
        runs += [evaluate_run(train_model(config, corpus.training_tokens), corpus) for config in pending]
        runs.sort(key=lambda run: (run["warmup_steps"], run["learning_rate"]))
        pending = []
        for warmup_steps in warmups:
            series = [run for run in runs if run["warmup_steps"] == warmup_steps]
            best = find_best_run(series)
            if best is series[0] or best is series[-1]:
                rate = best["learning_rate"] * (0.5 if best is series[0] else 2)
                pending.append(replace(base, learning_rate=rate, warmup_steps=warmup_steps))
        if not pending:
            break
    return runs


def save_checkpoint(trained: TrainedModel, tokenizer: tokenizers.Tokenizer, directory: Path) -> None:
    """Saves Pre-Norm as gpt2 and the others as openai-gpt, so that transformers loads each unchanged.

    DeepNorm's alpha folds into the weights: LN(alpha x + F(x)) = LN(x + F(x) / alpha), with eps / alpha^2.
    """
    wiring = trained.config.wiring
    alpha = DEEPNORM_ALPHA if wiring == "deepnorm" else 1
    post_norm_names = {"wte.weight": "tokens_embed.weight", "wpe.weight": "positions_embed.weight"}
    renames = {} if wiring == "pre" else post_norm_names
    tensors = {}
    for name, value in trained.model.state_dict().items():
        stored = value.T if name.startswith("h.") and value.dim() == 2 else value
        stored = stored / alpha if "c_proj" in name else stored
        stored = stored * EMBEDDING_SCALE if name in post_norm_names else stored
        prefix = "" if name == "lm_head.weight" else "transformer."
        tensors[prefix + renames.get(name, name)] = stored.half().contiguous().cpu()
    config = {
        "model_type": "gpt2" if wiring == "pre" else "openai-gpt",
        "vocab_size": VOCAB_SIZE,
        "n_positions": CONTEXT_LENGTH,
        "n_embd": WIDTH,
        "n_head": HEAD_COUNT,
        "n_layer": LAYER_COUNT,
        "layer_norm_epsilon": EPS / alpha**2,
        "tie_word_embeddings": False,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    tokenizer_config = {"tokenizer_class": "GPT2Tokenizer", "bos_token": EOS_TOKEN, "eos_token": EOS_TOKEN}
    directory.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(tensors, directory / "model.safetensors", {"format": "pt"})
    (directory / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    (directory / "tokenizer_config.json").write_text(json.dumps(tokenizer_config, indent=2) + "\n")
    tokenizer.save(str(directory / "tokenizer.json"), pretty=False)


def read_paragraphs(path: Path) -> list[str]:
    """Undoes hard wrapping: only a line that ends a sentence ends a paragraph."""
    lines = (" ".join(line.split()) for line in path.read_text(encoding="utf-8-sig").splitlines())
    text = "\n".join(line for line in lines if line) + "\n"
    return re.sub(r"\n(?<![.!?\"']\n)", " ", text).splitlines(keepends=True)


def split_corpus(paths: list[Path]) -> tuple[list[str], list[str]]:
    """Returns the training texts and the validation texts: the last 1% of each file's paragraphs."""
    documents = [read_paragraphs(path) for path in sorted(paths)]
    return (
        ["".join(paragraphs[: len(paragraphs) * 99 // 100]) for paragraphs in documents],
        ["".join(paragraphs[len(paragraphs) * 99 // 100 :]) for paragraphs in documents],
    )


def tokenize_corpus(paths: list[Path]) -> Corpus:
    training_texts, validation_texts = split_corpus(paths)
    builder = tokenizers.ByteLevelBPETokenizer()
    builder.train_from_iterator(training_texts, VOCAB_SIZE, special_tokens=[EOS_TOKEN], show_progress=False)
    tokenizer = tokenizers.Tokenizer.from_str(builder.to_str())
    training_tokens, validation_tokens = (
        torch.cat([torch.tensor([0, *encoding.ids]) for encoding in tokenizer.encode_batch_fast(texts)])
        for texts in (training_texts, validation_texts)
    )
    windows = validation_tokens.unfold(0, CONTEXT_LENGTH + 1, CONTEXT_LENGTH)
    targets = windows[:, 1:].flatten().tolist()
    bytes_per_token = len(tokenizer.decode(targets).encode()) / len(targets)
    return Corpus(tokenizer, training_tokens.to(DEVICE), windows.to(DEVICE), bytes_per_token)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("text_files", type=Path, nargs="+")
    parser.add_argument("--sweep-steps", type=int, default=120)
    parser.add_argument("--final-steps", type=int, default=2500)
    parser.add_argument("--learning-rates", type=float, nargs="+", default=[0.002, 0.004, 0.008, 0.016])
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=1, help="final runs per wiring")
    return parser.parse_args()


def has_diverged(losses: Tensor) -> bool:
    """Whether the mean loss of 100 steps is ever more than 1 nat above that of an earlier 100."""
    means = torch.stack([chunk.mean() for chunk in torch.split(losses, 100)])
    return not bool((means <= means.cummin(0).values + 1).all())


def run_final_training(config: RunConfig, corpus: Corpus, output_directory: Path) -> Record:
    trained = train_model(config, corpus.training_tokens)
    if has_diverged(trained.losses):  # a long run can diverge at the best learning rate of a short one
        log_progress(f"{config.wiring} diverged at {config.learning_rate}; retrying at half of that")
        return run_final_training(
            replace(config, learning_rate=config.learning_rate / 2), corpus, output_directory
        )
    if config.seed == 0:
        save_checkpoint(trained, corpus.tokenizer, output_directory / f"tiny-{config.wiring}")
    stride = max(len(corpus.validation_windows) // STATISTICS_WINDOW_COUNT, 1)
    windows = corpus.validation_windows[::stride][:STATISTICS_WINDOW_COUNT]
    initial_model = Decoder(config.wiring, config.seed, corpus.training_tokens).to(DEVICE)
    record: Record = evaluate_run(trained, corpus)
    return record | {
        "initial_layers": measure_layers(initial_model, windows),
        "trained_layers": measure_layers(trained.model, windows),
    }


def main() -> None:
    arguments = parse_arguments()
    torch.set_flush_denormal(True)  # denormals slow a CPU down
    corpus = tokenize_corpus(arguments.text_files)
    sweep_corpus = replace(corpus, validation_windows=corpus.validation_windows[::SWEEP_WINDOW_STRIDE])
    sweep_runs, final_runs = [], []
    for wiring in WIRINGS:
        base = RunConfig(wiring, 0, 0, arguments.sweep_steps, arguments.batch_size)
        runs = sweep_learning_rates(base, arguments.learning_rates, sweep_corpus)
        sweep_runs += runs
        best = find_best_run(runs)
        warmup_steps = round(arguments.final_steps * WARMUP_FRACTION) if best["warmup_steps"] else 0
        for seed in range(arguments.seeds):
            config = RunConfig(
                wiring, best["learning_rate"], warmup_steps, arguments.final_steps, arguments.batch_size, seed
            )
            final_runs.append(run_final_training(config, corpus, arguments.output_directory))
    results = {
        "device": str(DEVICE),
        "context_length": CONTEXT_LENGTH,
        "training_token_count": len(corpus.training_tokens),
        "validation_token_count": len(corpus.validation_windows) * CONTEXT_LENGTH,
        "unigram_bits_per_byte": compute_unigram_bits_per_byte(sweep_corpus),
        "sweep": sweep_runs,
        "final": final_runs,
    }
    (arguments.output_directory / "training.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()
