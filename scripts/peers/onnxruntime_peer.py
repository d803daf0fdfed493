"""ONNX Runtime, with every input and output bound to memory that is allocated once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from peers.runner import Json
from peers.timing import Generate, measure_seconds

DOMAIN = "com.microsoft"
TYPES = {"f32": TensorProto.FLOAT, "f16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}


def make_model(nodes: list[Any], inputs: list[Any], outputs: list[Any], constants: list[Any]) -> Any:  # noqa: ANN401
    graph = helper.make_graph(nodes, "graph", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


class Session:
    def __init__(self, source: str | bytes, thread_count: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        self.session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        self.binding = self.session.io_binding()
        self.arrays: dict[str, NDArray[Any]] = {}  # kept alive while they are bound
        self.run = partial(self.session.run_with_iobinding, self.binding)

    def bind_array(self, name: str, array: NDArray[Any], is_output: bool = False) -> None:
        self.arrays[name] = array
        bind = self.binding.bind_output if is_output else self.binding.bind_input
        bind(name, "cpu", 0, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array.ctypes.data)


class Decoder(Session):
    """Runs a graph from convert_onnx."""

    def __init__(self, path: str, thread_count: int) -> None:
        super().__init__(f"{path}/model.onnx", thread_count)
        logits, *present_caches = self.session.get_outputs()
        self.logits = np.zeros(logits.shape, np.float32)
        self.bind_array(logits.name, self.logits, is_output=True)
        for past, present in zip(
            self.session.get_inputs()[-len(present_caches) :], present_caches, strict=True
        ):
            cache = np.zeros(past.shape, np.float32)
            self.bind_array(past.name, cache)
            self.bind_array(present.name, cache, is_output=True)

    def run_forward(self, tokens: list[int], position: int = 0) -> None:
        length = position + len(tokens)
        self.bind_array("tokens", np.array([tokens], np.int32))
        self.bind_array("positions", np.arange(position, length, dtype=np.int32)[None])
        self.bind_array("last_position", np.array([length - 1], np.int32))
        self.bind_array("length", np.array(length, np.int32))
        self.run()

    def run_decode(self, tokens: list[int], start: int = 0) -> None:
        for position, token in enumerate(tokens, start):
            self.run_forward([token], position)


def load_generator(path: str, thread_count: int) -> Generate:
    """Decodes a fixed token, since ONNX Runtime has no sampler."""
    decoder = Decoder(path, thread_count)

    def generate_tokens(prompt: list[int], count: int, _seed: int) -> None:
        decoder.run_forward(prompt)
        decoder.run_decode(prompt[-1:] * (count - 1), len(prompt))

    return generate_tokens


def create_norm_session(
    kind: str, element_type: str, row_count: int, width: int, thread_count: int
) -> Session:
    dtype = helper.tensor_dtype_to_np_dtype(TYPES[element_type])
    x, update, gamma, beta = np.random.default_rng(0).standard_normal((4, width)).astype(dtype)
    parameters = {"gamma": gamma, "beta": beta} if kind == "layer" else {"gamma": gamma}
    operator = "SkipLayerNormalization" if kind == "layer" else "SkipSimplifiedLayerNormalization"
    node = helper.make_node(
        operator, ["x", "update", *parameters], ["out", "", "", "sum"], domain=DOMAIN, epsilon=1e-5
    )
    shape = [1, row_count, width]
    arrays = {"x": x, "update": update, "out": x, "sum": x}
    values = [helper.make_tensor_value_info(name, TYPES[element_type], shape) for name in arrays]
    constants = [numpy_helper.from_array(value, name) for name, value in parameters.items()]
    session = Session(make_model([node], values[:2], values[2:], constants).SerializeToString(), thread_count)
    for name, row in arrays.items():
        session.bind_array(name, np.tile(row, (1, row_count, 1)), is_output=name in node.output)
    return session


def time_norm(
    kind: str, element_type: str, shapes: list[list[int]], thread_count: int, run_count: int
) -> Json:
    times = []
    for row_count, width in shapes:
        session = create_norm_session(kind, element_type, row_count, width, thread_count)
        times.append(measure_seconds(session.run, run_count))
        del session  # its threads busy-wait
    return {"seconds": times}


def fuse_encoder(repository: str, output: str) -> Json:
    from onnxruntime.transformers import optimizer  # slow to import

    fused = optimizer.optimize_model(hf_hub_download(repository, "onnx/model.onnx"), model_type="bert")
    fused.save_model_to_file(output)
    return {}


def load_encoder(path: str, thread_count: int) -> Callable[[dict[str, NDArray[Any]]], object]:
    session = Session(path, thread_count).session
    types = {value.name: value.type[len("tensor(") : -1] for value in session.get_inputs()}
    return lambda inputs: session.run(None, {name: inputs[name].astype(types[name]) for name in types})
