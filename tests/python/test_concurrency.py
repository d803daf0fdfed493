"""Threads, signals, processes and garbage collection."""

import gc
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fixtures import MODELS, ROOT, load_golden

import prenorm

GPT2 = load_golden("gpt2")
PRESET = "random:layers=4,width=128,heads=2"


def generate_greedy(model):
    return model.generate(GPT2["prompt"], max_tokens=24, temperature=0).tokens


def test_threads_share_a_model():
    model = prenorm.Model(MODELS / "gpt2", threads=2)
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(generate_greedy, [model] * 16)) == [GPT2["greedy"]] * 16


def test_streams_may_be_interleaved_and_abandoned():
    model = prenorm.Model(MODELS / "gpt2")
    streams = [model.stream(GPT2["prompt"], max_tokens=24, temperature=0) for _ in range(3)]
    next(streams.pop())
    first, second = zip(*zip(*streams, strict=True), strict=True)
    assert "".join(first) == "".join(second) == model.tokenizer.decode(GPT2["greedy"])
    assert generate_greedy(model) == GPT2["greedy"]


def test_call_releases_the_gil():
    # With this switch interval, the main thread can run before `is_done` only if the call releases the GIL.
    x, is_done, previous_interval = np.ones((4096, 1024), np.float32), [], sys.getswitchinterval()

    def normalize():
        for _ in range(20):
            prenorm.add_norm(x, out=x, threads=1)
        is_done.append(True)

    thread = threading.Thread(target=normalize)
    sys.setswitchinterval(1000)
    try:
        thread.start()
        assert not is_done
    finally:
        sys.setswitchinterval(previous_interval)
        thread.join()


# Each call would take minutes.
LONG_CALLS = {
    "generate": (PRESET, lambda model: model.generate_batch(["a"] * 2000, max_tokens=1000, ignore_eos=True)),
    "score": (PRESET, lambda model: model.score("a" * 300_000, stride=64)),
    "embed": (f"{PRESET},kind=encoder,layers=96", lambda model: model.embed([[1] * 500] * 200)),
}


@pytest.mark.parametrize("call_name", LONG_CALLS)
def test_sigint_interrupts_a_call_and_model_stays_usable(call_name):
    name, run_call = LONG_CALLS[call_name]
    model = prenorm.Model(name, threads=1)
    expected, _ = model.run_with_cache("a", [])
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.4, os.kill, (os.getpid(), signal.SIGINT))
    watchdog = threading.Timer(30, os.abort)
    try:
        with pytest.raises(KeyboardInterrupt):
            watchdog.start()
            timer.start()
            run_call(model)
    finally:
        timer.cancel()
        watchdog.cancel()
        signal.signal(signal.SIGINT, previous_handler)
    np.testing.assert_array_equal(model.run_with_cache("a", [])[0], expected)


def check_greedy(model):
    assert generate_greedy(model) == GPT2["greedy"]


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_process_uses_a_model_that_is_busy_in_the_parent(method):
    model = prenorm.Model(MODELS / "gpt2", threads=2)
    should_stop = threading.Event()

    def generate_until_stopped():
        while not should_stop.is_set():
            check_greedy(model)

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(generate_until_stopped)
        try:
            for _ in range(8 if method == "fork" else 1):
                check_greedy(model)
                process = multiprocessing.get_context(method).Process(target=check_greedy, args=(model,))
                process.start()
                process.join(60)
                process.kill()
                assert process.exitcode == 0
        finally:
            should_stop.set()
        future.result()


@pytest.fixture
def frozen_heap():
    """Excludes the existing objects from collections, which makes each one fast."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.usefixtures("frozen_heap")
@pytest.mark.parametrize("has_cycle", [False, True])
def test_objects_may_be_collected_in_any_order(has_cycle):
    for order in itertools.permutations(["model", "stream", "scheduler"]):
        model = prenorm.Model(MODELS / "gpt2", threads=1)
        objects = {
            "model": model,
            "stream": model.stream("a", ignore_eos=True),
            "scheduler": model.open_scheduler(),
        }
        objects["scheduler"].submit(GPT2["prompt"], ignore_eos=True)
        _, cache = model.run_with_cache("a", "*.0.attn.hook_pattern")
        finalizer = model.handle.close
        if has_cycle:
            model.cycle = [model, *objects.values()]
        del model
        for name in order:
            if "stream" in objects:
                next(objects["stream"])
            if "scheduler" in objects:
                objects["scheduler"].run_step()
            del objects[name]
            gc.collect()
        gc.collect()
        assert not finalizer.alive
        np.testing.assert_array_equal(cache["blocks.0.attn.hook_pattern"], 1)


def test_finalizer_in_a_cycle_gets_an_error_for_a_closed_model():
    messages = []

    class Owner:
        def __del__(self):
            with pytest.raises(prenorm.Error, match="is closed") as caught:
                self.model.generate("a")
            messages.append(str(caught.value))

    owner = Owner()
    owner.model, owner.cycle = prenorm.Model(MODELS / "gpt2"), owner
    del owner
    gc.collect()
    assert messages


def test_interpreter_exits_while_a_daemon_thread_generates():
    program = f"""
import sys, threading, prenorm
model = prenorm.Model("{PRESET}", threads=2)
stream = model.stream("a")
next(stream)
threading.Thread(target=model.generate_batch, args=(["a"] * 500,), daemon=True).start()
model.generate("a", max_tokens=20)
assert "torch" not in sys.modules
"""
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT / "python", capture_output=True, timeout=60
    )
    assert (result.returncode, result.stderr) == (0, b"")
