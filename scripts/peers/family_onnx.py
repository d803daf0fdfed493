"""Builds ONNX graphs from transformers models, with the fused operators of ONNX Runtime's own optimizers."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper

from peers.onnxruntime_peer import DOMAIN, make_model

Module = Any  # the submodules of a transformers model are untyped attributes


class ModuleGraph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def add_input(self, name: str, element_type: int, shape: list[int | str]) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def add_output(self, name: str, shape: list[int] | None = None) -> None:
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def add_node(self, operator: str, *inputs: object, outputs: tuple[str, ...] = (), **options: Any) -> str:  # noqa: ANN401
        """An input is the name of a value, or a constant."""
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        name = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name, *outputs], name, **options))
        return name

    def add_constant(self, value: object) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(np.ascontiguousarray(value), name))
        return name

    def add_linear(self, x: str, *layers: Module) -> str:
        x = self.add_node("MatMul", x, torch.cat([layer.weight for layer in layers]).T)
        if layers[0].bias is None:
            return x
        return self.add_node("Add", x, torch.cat([layer.bias for layer in layers]))

    def add_skip_norm(self, operator: str, *inputs: object, epsilon: float) -> tuple[str, str]:
        """The sum of the first two inputs, and its norm."""
        total = f"sum{len(self.nodes)}"
        return total, self.add_node(
            operator, *inputs, outputs=("", "", total), domain=DOMAIN, epsilon=epsilon
        )

    def save_model(self, directory: Path) -> None:
        model = make_model(self.nodes, self.inputs, self.outputs, self.constants)
        onnx.save(model, directory / "model.onnx", save_as_external_data=True, location="weights")


class EncoderGraph(ModuleGraph):
    """From "input" to the last hidden states or, for ViT, to the logits."""

    def __init__(self, network: Module, row_count: int) -> None:
        super().__init__()
        self.head_count = network.config.num_attention_heads
        is_vit = network.config.model_type == "vit"
        self.add_output(self.add_vit(network) if is_vit else self.add_text_encoder(network, row_count))

    def add_norm(self, x: str, update: object, norm: Module) -> tuple[str, str]:
        return self.add_skip_norm(
            "SkipLayerNormalization", x, update, norm.weight, norm.bias, epsilon=norm.eps
        )

    def add_attention(self, x: str, qkv: list[Module], out: Module) -> str:
        weight, bias = torch.cat([part.weight for part in qkv]).T, torch.cat([part.bias for part in qkv])
        x = self.add_node("Attention", x, weight, bias, domain=DOMAIN, num_heads=self.head_count)
        return self.add_linear(x, out)

    def add_ffn(self, x: str, up: Module, down: Module) -> str:
        hidden = self.add_node("BiasGelu", self.add_node("MatMul", x, up.weight.T), up.bias, domain=DOMAIN)
        return self.add_linear(hidden, down)

    @staticmethod
    def list_parts(layer: Module, kind: type) -> list[Module]:
        return [module for module in layer.modules() if isinstance(module, kind)]

    def add_text_encoder(self, network: Module, row_count: int) -> str:
        embeddings = network.embeddings
        is_distilbert = network.config.model_type == "distilbert"
        positions = embeddings.position_embeddings.weight[0 if is_distilbert else 2 :][None, :row_count]
        if not is_distilbert:
            positions = positions + embeddings.token_type_embeddings.weight[0]
        tokens = self.add_input("input", TensorProto.INT64, [1, row_count])
        x = self.add_node("Gather", embeddings.word_embeddings.weight, tokens)
        _, x = self.add_norm(x, positions, embeddings.LayerNorm)
        for layer in (network.transformer if is_distilbert else network.encoder).layer:
            *qkv, out, up, down = self.list_parts(layer, torch.nn.Linear)
            attention_norm, ffn_norm = self.list_parts(layer, torch.nn.LayerNorm)
            _, x = self.add_norm(x, self.add_attention(x, qkv, out), attention_norm)
            _, x = self.add_norm(x, self.add_ffn(x, up, down), ffn_norm)
        return x

    def add_vit(self, network: Module) -> str:
        config, embeddings = network.config, network.vit.embeddings
        projection = embeddings.patch_embeddings.projection
        x = self.add_input("input", TensorProto.FLOAT, [1, 3, config.image_size, config.image_size])
        x = self.add_node("Conv", x, projection.weight, projection.bias, strides=projection.stride)
        x = self.add_node(
            "Transpose", self.add_node("Reshape", x, [1, config.hidden_size, -1]), perm=[0, 2, 1]
        )
        residual = self.add_node("Concat", embeddings.cls_token, x, axis=1)
        update = embeddings.position_embeddings
        for layer in network.vit.layers:
            *qkv, out, up, down = self.list_parts(layer, torch.nn.Linear)
            residual, x = self.add_norm(residual, update, layer.layernorm_before)
            residual, x = self.add_norm(residual, self.add_attention(x, qkv, out), layer.layernorm_after)
            update = self.add_ffn(x, up, down)
        _, x = self.add_norm(residual, update, network.vit.layernorm)
        return self.add_linear(self.add_node("Gather", x, [0], axis=1), network.classifier)


class DecoderGraph(ModuleGraph):
    """The interface of onnxruntime_peer.Decoder, for sequences that fit in the sliding window."""

    def __init__(self, network: Module, context_length: int) -> None:
        super().__init__()
        self.network, self.config, self.context_length = network, network.config, context_length
        self.is_gemma = self.config.model_type == "gemma3_text"
        tokens = self.add_input("tokens", TensorProto.INT32, [1, "rows"])
        self.add_input("positions", TensorProto.INT32, [1, "rows"])
        self.add_input("last_position", TensorProto.INT32, [1])
        self.add_input("length", TensorProto.INT32, [])
        table = network.model.embed_tokens(torch.arange(self.config.vocab_size))
        residual, update = self.add_node("Gather", table, tokens), ""
        for index, layer in enumerate(network.model.layers):
            for before, after, is_attention in self.list_sublayers(layer):
                residual, x = self.add_residual(residual, update, before)
                update = (
                    self.add_attention(x, layer.self_attn, index)
                    if is_attention
                    else self.add_ffn(x, layer.mlp)
                )
                update = self.add_norm(update, after) if after else update
        _, x = self.add_residual(residual, update, network.model.norm)
        logits = self.add_linear(self.add_node("Gather", x, [-1], axis=1), network.lm_head)
        self.add_output(logits, [1, 1, self.config.vocab_size])
        self.outputs.insert(0, self.outputs.pop())

    def list_sublayers(self, layer: Module) -> list[tuple[Module, Module, bool]]:
        """Each sublayer's input norm and output norm, and whether it is attention."""
        if not hasattr(layer, "post_feedforward_layernorm"):
            return [(layer.input_layernorm, None, True), (layer.post_attention_layernorm, None, False)]
        return [
            (getattr(layer, "input_layernorm", None), layer.post_attention_layernorm, True),
            (getattr(layer, "pre_feedforward_layernorm", None), layer.post_feedforward_layernorm, False),
        ]

    def add_norm(self, x: str, norm: Module) -> str:
        gamma = norm.weight + self.is_gemma
        return self.add_node("SimplifiedLayerNormalization", x, gamma, epsilon=self.config.rms_norm_eps)

    def add_residual(self, residual: str, update: str, norm: Module) -> tuple[str, str]:
        if not update:
            return residual, self.add_norm(residual, norm) if norm else residual
        if not norm:
            total = self.add_node("Add", residual, update)
            return total, total
        inputs = (residual, update, norm.weight + self.is_gemma)
        return self.add_skip_norm(
            "SkipSimplifiedLayerNormalization", *inputs, epsilon=self.config.rms_norm_eps
        )

    def add_qk_norm(self, x: str, norm: Module) -> str:
        heads = self.add_node("Reshape", x, [0, 0, -1, len(norm.weight)])
        return self.add_node("Reshape", self.add_norm(heads, norm), [0, 0, -1])

    def add_attention(self, x: str, attention: Module, layer_index: int) -> str:
        if hasattr(attention, "q_norm"):
            queries = self.add_qk_norm(self.add_linear(x, attention.q_proj), attention.q_norm)
            keys = self.add_qk_norm(self.add_linear(x, attention.k_proj), attention.k_norm)
            qkv = [queries, keys, self.add_linear(x, attention.v_proj)]
        else:
            qkv = [self.add_linear(x, attention.q_proj, attention.k_proj, attention.v_proj), "", ""]
        shape = [1, self.config.num_key_value_heads, self.context_length, attention.head_dim]
        caches = [
            self.add_input(f"{name}{layer_index}", TensorProto.FLOAT, shape) for name in ("keys", "values")
        ]
        present_caches = tuple(f"{name}.present" for name in caches)
        for name in present_caches:
            self.add_output(name)
        layer_type = [self.config.layer_types[layer_index]] if self.is_gemma else []
        tables = self.network.model.rotary_emb(
            torch.zeros(1), torch.arange(self.context_length)[None], *layer_type
        )
        attended = self.add_node(
            "GroupQueryAttention",
            *(*qkv, *caches, "last_position", "length"),
            *(table[0, :, : attention.head_dim // 2] for table in tables),
            outputs=present_caches,
            domain=DOMAIN,
            num_heads=self.config.num_attention_heads,
            kv_num_heads=self.config.num_key_value_heads,
            scale=attention.scaling,
            do_rotary=1,
        )
        return self.add_linear(attended, attention.o_proj)

    def add_ffn(self, x: str, mlp: Module) -> str:
        operator, options = ("FastGelu", {}) if self.is_gemma else ("QuickGelu", {"alpha": 1.0})  # SiLU
        gate = self.add_node(
            operator, self.add_linear(x, mlp.gate_proj), domain=DOMAIN, outputs=(), **options
        )
        return self.add_linear(self.add_node("Mul", gate, self.add_linear(x, mlp.up_proj)), mlp.down_proj)
