"""Runs all model work on one thread, where scheduler steps alternate with other calls."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from prenorm.model import Model
from prenorm.scheduler import GenerationOptions, Piece, Request, Scheduler

Result = TypeVar("Result")
# A choice's index, its new pieces, and its request if that has ended.
Output = tuple[int, list[Piece], Request | None]


@dataclass
class Job:
    """The choices of one HTTP request. Unless it is streamed, each has one output, at its end."""

    is_streamed: bool
    outputs: asyncio.Queue[Output] = field(default_factory=asyncio.Queue)
    requests: list[Request] = field(default_factory=list)


def _deliver_outputs(outputs: list[tuple[Job, Output]]) -> None:
    for job, output in outputs:
        job.outputs.put_nowait(output)


class Engine:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._executor = ThreadPoolExecutor(1)
        self._choices: dict[Request, tuple[Job, int]] = {}  # a step is queued whenever this is not empty

    @cached_property
    def _scheduler(self) -> Scheduler:
        return self._model.open_scheduler()

    @property
    def sequence_count(self) -> int:
        return len(self._choices)

    async def run_function(self, function: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._executor.submit(function))

    async def start_job(self, job: Job, choices: list[tuple[list[int], GenerationOptions]]) -> None:
        """Submits each (prompt, options). What is unfinished when the calling task ends is cancelled."""
        loop, task = asyncio.get_running_loop(), asyncio.current_task()

        def submit_choices() -> None:
            for index, (prompt, options) in enumerate(choices):
                request = self._scheduler.submit(prompt, **options)
                if not self._choices:
                    self._executor.submit(self._run_step, loop)
                self._choices[request] = job, index
                job.requests.append(request)

        def cancel_choices() -> None:
            for request in job.requests:
                self._scheduler.cancel(request)

        assert task
        task.add_done_callback(lambda _: self._executor.submit(cancel_choices))
        await self.run_function(submit_choices)

    def _run_step(self, loop: asyncio.AbstractEventLoop) -> None:
        self._scheduler.run_step()
        outputs: list[tuple[Job, Output]] = []
        for request, (job, index) in list(self._choices.items()):
            if request.is_finished or (job.is_streamed and request.pieces):
                outputs.append((job, (index, request.pieces, request if request.is_finished else None)))
                request.pieces = []
            if request.is_finished:
                del self._choices[request]
        if self._choices:
            self._executor.submit(self._run_step, loop)
        if outputs:
            loop.call_soon_threadsafe(_deliver_outputs, outputs)
