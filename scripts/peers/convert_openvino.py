"""Converts convert_gguf's file into the stateful graph that OpenVINO GenAI runs.

It has the inputs of an optimum-intel export. GenAI replaces its KV cache and attention with paged attention.
"""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
import openvino
from numpy.typing import NDArray
from openvino import opset13 as ops
from openvino_tokenizers import convert_tokenizer
from transformers import AutoTokenizer

from peers.runner import Json

Q4_GROUP_SIZE = 64
Node = Any


def create_matrix(matrix: NDArray[np.float32], weights: str) -> Node:
    """A constant with the decompression subgraph that OpenVINO fuses into a matrix multiplication."""
    if weights == "f32":
        return ops.constant(matrix)
    if weights == "bf16":
        return ops.convert(ops.constant(matrix.astype(np.float16)), "f32")
    groups = matrix.reshape(len(matrix), -1, Q4_GROUP_SIZE) if weights == "q4" else matrix
    scales = np.abs(groups).max(-1, keepdims=True).clip(1e-2) / (7 if weights == "q4" else 127)
    codes = np.rint(groups / scales).astype(np.int8)
    if weights == "q4":
        tensor = openvino.Tensor(openvino.Type.i4, openvino.Shape(groups.shape))
        tensor.data[:] = (codes[..., ::2] & 15 | codes[..., 1::2] << 4).ravel()
    else:
        tensor = openvino.Tensor(openvino.Type.i8, openvino.Shape(groups.shape))
        tensor.data[:] = codes
    values = ops.multiply(ops.convert(ops.constant(tensor), "f16"), scales.astype(np.float16))
    return ops.convert(ops.reshape(values, matrix.shape, False) if weights == "q4" else values, "f32")


class Graph:
    def __init__(self, source: str, weights: str) -> None:
        self.reader = gguf.GGUFReader(source)
        self.tensors: dict[str, NDArray[Any]] = {t.name: np.asarray(t.data) for t in self.reader.tensors}
        self.family = self.reader.fields["general.architecture"].contents()
        self.weights = weights
        self.head_dim = self.get_setting("attention.key_length")
        names = ("input_ids", "attention_mask", "position_ids")
        self.inputs = {name: ops.parameter([-1, -1], np.int64) for name in names}
        self.inputs["beam_idx"] = ops.parameter([-1], np.int32)
        for name, parameter in self.inputs.items():
            parameter.friendly_name = name
            parameter.output(0).set_names({name})
        self.sinks: list[Node] = []

    def get_setting(self, key: str) -> Any:  # noqa: ANN401
        return self.reader.fields[f"{self.family}.{key}"].contents()

    def add_bias(self, x: Node, name: str) -> Node:
        bias = self.tensors.get(f"{name}.bias")
        return x if bias is None else ops.add(x, bias[None, None])

    def add_linear(self, x: Node, name: str) -> Node:
        matrix = create_matrix(self.tensors[f"{name}.weight"], self.weights)
        return self.add_bias(ops.matmul(x, matrix, False, True), name)

    def add_norm(self, x: Node, name: str) -> Node:
        if self.family == "gpt2":
            x = ops.mvn(x, [-1], True, self.get_setting("attention.layer_norm_epsilon"), "inside_sqrt")
        else:
            eps = np.float32(self.get_setting("attention.layer_norm_rms_epsilon"))
            variance = ops.add(ops.reduce_mean(ops.power(x, np.float32(2)), [-1], True), eps)
            x = ops.multiply(x, ops.power(ops.sqrt(variance), np.float32(-1)))
        return self.add_bias(ops.multiply(x, self.tensors[f"{name}.weight"][None, None]), name)

    def add_rope(self, x: Node, cos: Node, sin: Node) -> Node:
        half = self.head_dim // 2
        first, second = (ops.slice(x, [a], [b], [1], [3]) for a, b in ((0, half), (half, 2**31 - 1)))
        rotated = ops.concat([ops.multiply(second, np.float32(-1)), first], -1)
        return ops.add(ops.multiply(x, cos), ops.multiply(rotated, sin))

    def add_cache(self, x: Node, name: str) -> Node:
        head_count, kv_head_count = (self.get_setting(f"attention.head_count{s}") for s in ("", "_kv"))
        batch_size = ops.gather(ops.shape_of(self.inputs["input_ids"]), [0], 0)
        empty_shape = ops.concat([batch_size, ops.constant([kv_head_count, 0, self.head_dim], np.int64)], 0)
        shape = openvino.PartialShape([-1, kv_head_count, -1, self.head_dim])
        past = ops.read_value(ops.broadcast(np.float32(0), empty_shape), name, np.float32, shape)
        x = ops.concat([ops.gather(past, self.inputs["beam_idx"], 0), x], 2)
        self.sinks.append(ops.assign(x, name))
        if head_count == kv_head_count:
            return x
        repeated = ops.broadcast(
            ops.unsqueeze(x, 2), [1, 1, head_count // kv_head_count, 1, 1], None, "BIDIRECTIONAL"
        )
        return ops.reshape(repeated, [0, head_count, -1, self.head_dim], True)

    def add_attention(self, x: Node, layer: int, rope: list[Node]) -> Node:
        block = f"blk.{layer}"
        head_count, kv_head_count = (self.get_setting(f"attention.head_count{s}") for s in ("", "_kv"))
        if self.family == "gpt2":
            parts = ops.split(self.add_linear(x, f"{block}.attn_qkv"), 2, 3).outputs()
        else:
            for name in (f"{block}.attn_q.weight", f"{block}.attn_k.weight"):  # from adjacent pairs to halves
                pairs = self.tensors[name].reshape(-1, self.head_dim // 2, 2, self.tensors[name].shape[1])
                self.tensors[name] = pairs.swapaxes(1, 2).reshape(self.tensors[name].shape)
            parts = [self.add_linear(x, f"{block}.attn_{part}") for part in "qkv"]
        query, key, value = (
            ops.transpose(ops.reshape(part, [0, 0, count, self.head_dim], True), [0, 2, 1, 3])
            for part, count in zip(parts, (head_count, kv_head_count, kv_head_count), strict=True)
        )
        if rope:
            query, key = self.add_rope(query, *rope), self.add_rope(key, *rope)
        key = self.add_cache(key, f"past_key_values.{layer}.keypresent.{layer}.key")
        value = self.add_cache(value, f"past_key_values.{layer}.valuepresent.{layer}.value")
        # Paged attention is causal and drops this mask, but its transformation requires the input.
        mask = ops.unsqueeze(ops.convert(self.inputs["attention_mask"], "boolean"), [1, 2])
        attended = ops.transpose(ops.scaled_dot_product_attention(query, key, value, mask), [0, 2, 1, 3])
        merged = ops.reshape(attended, [0, 0, head_count * self.head_dim], True)
        return self.add_linear(merged, f"{block}.attn_output")

    def add_ffn(self, x: Node, block: str) -> Node:
        hidden = self.add_linear(x, f"{block}.ffn_up")
        if self.family == "gpt2":
            hidden = ops.gelu(hidden, "tanh")
        else:
            hidden = ops.multiply(ops.swish(self.add_linear(x, f"{block}.ffn_gate")), hidden)
        return self.add_linear(hidden, f"{block}.ffn_down")

    def build_model(self) -> openvino.Model:
        positions, rope = self.inputs["position_ids"], []
        table = create_matrix(self.tensors["token_embd.weight"], self.weights.replace("q4", "q8"))
        x = ops.gather(table, self.inputs["input_ids"], 0)
        if self.family == "gpt2":
            x = ops.add(x, ops.gather(self.tensors["position_embd.weight"], positions, 0))
        else:
            exponents = -np.arange(0, self.head_dim, 2, dtype=np.float32) / self.head_dim
            frequencies = np.tile(self.get_setting("rope.freq_base") ** exponents, 2)
            angles = ops.multiply(ops.unsqueeze(ops.convert(positions, "f32"), [1, 3]), frequencies)
            rope = [ops.cos(angles), ops.sin(angles)]
        for layer in range(self.get_setting("block_count")):
            x = ops.add(x, self.add_attention(self.add_norm(x, f"blk.{layer}.attn_norm"), layer, rope))
            x = ops.add(x, self.add_ffn(self.add_norm(x, f"blk.{layer}.ffn_norm"), f"blk.{layer}"))
        logits = self.add_linear(self.add_norm(x, "output_norm"), "output")
        logits.output(0).set_names({"logits"})
        return openvino.Model([ops.result(logits)], self.sinks, list(self.inputs.values()))


def convert_checkpoint(directory: str, source: str, weights: str, output: str) -> Json:
    Path(output).mkdir(exist_ok=True)
    model = Graph(source, weights).build_model()
    openvino.save_model(model, f"{output}/openvino_model.xml", compress_to_fp16=False)
    # The draft-model mode compares the two models' tokenizers.
    tokenizers = convert_tokenizer(AutoTokenizer.from_pretrained(directory), with_detokenizer=True)
    for name, tokenizer in zip(("tokenizer", "detokenizer"), tokenizers, strict=True):
        openvino.save_model(tokenizer, f"{output}/openvino_{name}.xml")
    return {}
