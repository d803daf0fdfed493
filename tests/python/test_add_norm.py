import ctypes
import json
import sys

import numpy as np
import pytest
from fixtures import FIXTURES

import prenorm

GOLDEN = json.loads((FIXTURES / "norms.json").read_text())
X, UPDATE = (np.array(GOLDEN[key], np.float32).reshape(3, 6, 7) for key in ("x", "update"))
GAMMA, BETA = (np.array(GOLDEN[key], np.float32) for key in ("gamma", "beta"))


class DlpackTensor:
    """Exposes an array through DLPack only. With `dtype` "bfloat16", its uint16 elements have that type."""

    def __init__(self, array, dtype=None):
        self.array, self.shape, self.dtype = array, array.shape, dtype or array.dtype

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        if self.dtype == "bfloat16":
            signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
            ctypes.c_uint8.from_address(address + 52).value = 4  # kDLBfloat
        return capsule


def test_results_match_pytorch():
    layer = prenorm.add_norm(X, UPDATE, GAMMA, BETA, alpha=1.5)
    np.testing.assert_allclose(layer.ravel(), GOLDEN["layer"], atol=2e-6)
    np.testing.assert_allclose(
        prenorm.add_norm(X, UPDATE, GAMMA, kind="rms").ravel(), GOLDEN["rms"], atol=2e-6
    )


@pytest.mark.parametrize("seed", range(20))
def test_random_shapes_match_float64(seed):
    random = np.random.default_rng(seed)
    dtype, tolerance = [(np.float32, 1e-5), (np.float16, 3e-3)][seed % 2]
    x, update = random.normal(size=(2, *random.integers(3, 70, size=seed % 3 + 1))).astype(dtype)
    total = (x + update).astype(np.float64)
    expected = (total - total.mean(-1, keepdims=True)) / np.sqrt(total.var(-1, keepdims=True) + 0.25)
    result = prenorm.add_norm(x, update, eps=0.25)
    assert result.dtype == dtype
    np.testing.assert_allclose(result, expected, atol=tolerance)


@pytest.mark.parametrize("wrap", [lambda array: array, DlpackTensor])
def test_outputs_are_written_in_place(wrap):
    x, update = X.copy(), UPDATE.copy()
    out = wrap(update)
    assert prenorm.add_norm(wrap(x), out, wrap(GAMMA), kind="rms", out=out, sum_out=wrap(x)) is out
    np.testing.assert_array_equal(x, X + UPDATE)
    np.testing.assert_allclose(update.ravel(), GOLDEN["rms"], atol=2e-6)


def test_bfloat16_through_dlpack():
    x, update, out = ((array.view(np.uint32) >> 16).astype(np.uint16) for array in (X, UPDATE, X))
    tensors = [DlpackTensor(array, "bfloat16") for array in (x, update, out)]
    prenorm.add_norm(*tensors[:2], GAMMA, kind="rms", out=tensors[2])
    np.testing.assert_allclose(
        (out.astype(np.uint32) << 16).view(np.float32).ravel(), GOLDEN["rms"], atol=0.04
    )
    with pytest.raises(TypeError, match="pass `out`"):
        prenorm.add_norm(tensors[0])


def test_arrays_are_released():
    x = X.copy()
    reference_count = sys.getrefcount(x)
    prenorm.add_norm(x, DlpackTensor(x))
    with pytest.raises(ValueError, match="gamma"):
        prenorm.add_norm(x, DlpackTensor(x), x)
    assert sys.getrefcount(x) == reference_count


def test_no_rows_give_an_empty_result():
    assert prenorm.add_norm(X[:0]).shape == (0, 6, 7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X.astype(np.float64)}, "x must have dtype float32"),
        ({"x": X.astype(">f4")}, "x must have dtype"),
        ({"x": X.tolist()}, "x must be a NumPy or DLPack array"),
        ({"x": X.T}, "x must be C-contiguous"),
        ({"x": X[..., :0]}, "non-empty last axis"),
        ({"update": UPDATE[0]}, "update must have the shape"),
        ({"update": UPDATE.astype(np.float16)}, "update must have the dtype"),
        ({"gamma": GAMMA[1:]}, "gamma must have the shape"),
        ({"out": np.frombuffer(X.tobytes(), np.float32).reshape(X.shape)}, "out is read-only"),
        ({"alpha": 0}, "alpha"),
        ({"kind": "batch"}, "kind"),
        ({"eps": -1}, "eps must not be negative"),
    ],
)
@pytest.mark.parametrize("uses_dlpack", [False, True])
def test_invalid_argument_is_named(arguments, message, uses_dlpack):
    if uses_dlpack:
        is_exportable = {
            key: isinstance(value, np.ndarray) and value.dtype.isnative for key, value in arguments.items()
        }
        arguments = {
            key: DlpackTensor(value) if is_exportable[key] else value for key, value in arguments.items()
        }
    with pytest.raises((TypeError, ValueError), match=message):
        prenorm.add_norm(**{"x": X} | arguments)
