"""Converts convert_gguf's file into the graph that ONNX Runtime runs fastest.

A traced export would copy its KV cache in every step. This one has the fused operators of ONNX Runtime's own
model builder, which does not support GPT-2: attention on an in-place KV cache, add + norm, and
block-quantized matrix multiplications with int8 arithmetic.
"""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper
from onnxruntime.quantization import matmul_nbits_quantizer

from peers.onnxruntime_peer import DOMAIN, make_model
from peers.runner import Json
from peers.timing import PROMPT_TOKEN_COUNT


class Graph:
    def __init__(self, source: str) -> None:
        self.reader = gguf.GGUFReader(source)
        self.tensors: dict[str, NDArray[Any]] = {tensor.name: tensor.data for tensor in self.reader.tensors}
        self.family = self.reader.fields["general.architecture"].contents()
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self.inputs = [
            helper.make_tensor_value_info("tokens", TensorProto.INT32, [1, "rows"]),
            helper.make_tensor_value_info("positions", TensorProto.INT32, [1, "rows"]),
            helper.make_tensor_value_info("last_position", TensorProto.INT32, [1]),
            helper.make_tensor_value_info("length", TensorProto.INT32, []),
        ]
        self.outputs: list[Any] = []

    def get_setting(self, key: str) -> Any:  # noqa: ANN401
        return self.reader.fields[f"{self.family}.{key}"].contents()

    def add_constant(self, name: str, value: NDArray[Any] | None = None) -> str:
        array = self.tensors[name] if value is None else value
        self.constants[name] = onnx.numpy_helper.from_array(np.ascontiguousarray(array), name)
        return name

    def add_node(self, operator: str, *inputs: str, outputs: list[str] | None = None, **options: Any) -> str:  # noqa: ANN401
        name = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name, *(outputs or [])], name, **options))
        return name

    def add_linear(self, x: str, *names: str) -> str:
        """One matrix multiplication for the concatenated weights of `names`."""
        weight = np.concatenate([self.tensors[f"{name}.weight"] for name in names]).T
        x = self.add_node("MatMul", x, self.add_constant(f"{names[0]}.matrix", weight))
        if f"{names[0]}.bias" not in self.tensors:
            return x
        bias = np.concatenate([self.tensors[f"{name}.bias"] for name in names])
        return self.add_node("Add", x, self.add_constant(f"{names[0]}.bias", bias))

    def add_norm(self, x: str, update: str, name: str) -> tuple[str, str]:
        """The sum and its norm."""
        if self.family == "gpt2":
            operator, eps, parts = "SkipLayerNormalization", "layer_norm_epsilon", ["weight", "bias"]
        else:
            operator, eps, parts = "SkipSimplifiedLayerNormalization", "layer_norm_rms_epsilon", ["weight"]
        inputs = [x, update, *(self.add_constant(f"{name}.{part}") for part in parts)]
        options = {"domain": DOMAIN, "epsilon": self.get_setting(f"attention.{eps}")}
        return f"{name}.sum", self.add_node(operator, *inputs, outputs=["", "", f"{name}.sum"], **options)

    def add_attention(self, x: str, block: str) -> str:
        kv_head_count, head_dim = (
            self.get_setting("attention.head_count_kv"),
            self.get_setting("attention.key_length"),
        )
        options = {"num_heads": self.get_setting("attention.head_count"), "kv_num_heads": kv_head_count}
        caches = [f"{block}.keys", f"{block}.values"]
        shape = [1, kv_head_count, PROMPT_TOKEN_COUNT, head_dim]
        self.inputs += [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in caches]
        present_caches = [f"{name}.present" for name in caches]
        self.outputs += [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in present_caches
        ]
        rope_tables = []
        if self.family == "llama":
            inverse_frequencies = self.get_setting("rope.freq_base") ** (
                -np.arange(0, head_dim, 2) / head_dim
            )
            angles = np.outer(np.arange(PROMPT_TOKEN_COUNT), inverse_frequencies).astype(np.float32)
            rope_tables = [self.add_constant("cos", np.cos(angles)), self.add_constant("sin", np.sin(angles))]
            options |= {"do_rotary": 1, "rotary_interleaved": 1}
        fused = self.add_linear(x, *(f"{block}.attn_{part}" for part in ("qkv" if rope_tables else ["qkv"])))
        inputs = [fused, "", "", *caches, "last_position", "length", *rope_tables]
        attended = self.add_node(
            "GroupQueryAttention", *inputs, outputs=present_caches, domain=DOMAIN, **options
        )
        return self.add_linear(attended, f"{block}.attn_output")

    def add_ffn(self, x: str, block: str) -> str:
        hidden = self.add_linear(x, f"{block}.ffn_up")
        if self.family == "gpt2":
            hidden = self.add_node("FastGelu", hidden, domain=DOMAIN)
        else:
            gate = self.add_node(
                "QuickGelu", self.add_linear(x, f"{block}.ffn_gate"), domain=DOMAIN, alpha=1.0
            )  # SiLU
            hidden = self.add_node("Mul", gate, hidden)
        return self.add_linear(hidden, f"{block}.ffn_down")

    def build_model(self) -> Any:  # noqa: ANN401
        residual = self.add_node("Gather", self.add_constant("token_embd.weight"), "tokens")
        no_positions = np.zeros((PROMPT_TOKEN_COUNT, self.get_setting("embedding_length")), np.float32)
        table = self.add_constant("position_table", self.tensors.get("position_embd.weight", no_positions))
        update = self.add_node("Gather", table, "positions")
        for block in (f"blk.{layer}" for layer in range(self.get_setting("block_count"))):
            residual, x = self.add_norm(residual, update, f"{block}.attn_norm")
            residual, x = self.add_norm(residual, self.add_attention(x, block), f"{block}.ffn_norm")
            update = self.add_ffn(x, block)
        _, x = self.add_norm(residual, update, "output_norm")
        last = self.add_node("Gather", x, self.add_constant("last", np.array([-1])), axis=1)
        logits = self.add_linear(last, "output")
        shape = [1, 1, self.get_setting("vocab_size")]
        outputs = [helper.make_tensor_value_info(logits, TensorProto.FLOAT, shape), *self.outputs]
        return make_model(self.nodes, self.inputs, outputs, list(self.constants.values()))


def convert_checkpoint(source: str, weights: str, output: str) -> Json:
    model = Graph(source).build_model()
    if weights != "f32":
        config = matmul_nbits_quantizer.DefaultWeightOnlyQuantConfig(
            block_size=32, is_symmetric=True, accuracy_level=4, bits=int(weights[1:])
        )
        quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(model, algo_config=config)
        quantizer.process()
        model = quantizer.model.model
    Path(output).mkdir(exist_ok=True)
    onnx.save(model, f"{output}/model.onnx", save_as_external_data=True, location="weights")
    return {}
