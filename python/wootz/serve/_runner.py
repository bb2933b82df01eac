"""Runs a model's batch for the event loop, a step at a time on a thread of its own."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from wootz._errors import Error
from wootz.text._batch import Batch, Job


class Generation:
    """The jobs of one request."""

    def __init__(self, jobs: list[Job], wants_each_token: bool) -> None:
        self.jobs = jobs
        self.has_news = asyncio.Event()
        self.wants_each_token = wants_each_token
        self.is_abandoned = False

    @property
    def error(self) -> BaseException | None:
        return next((job.error for job in self.jobs if job.error is not None), None)

    @property
    def is_over(self) -> bool:
        has_finished = all(job.finish_reason for job in self.jobs)
        return has_finished or self.is_abandoned or self.error is not None

    def fail(self, error: BaseException) -> None:
        for job in self.jobs:
            if not job.finish_reason:
                job.fail(error)


class Runner:
    """Jobs keep their own tokens, so no step ever waits for a client."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="generate")
        self._arriving: list[Generation] = []
        self._on_end: dict[Generation, Callable[[], None]] = {}
        self._task: asyncio.Task[None] | None = None

    def start(self, generation: Generation, on_end: Callable[[], None]) -> None:
        """It joins at the next step. `on_end` is called once it has finished or been abandoned."""
        self._arriving.append(generation)
        self._on_end[generation] = on_end
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        while self._on_end:
            arriving, self._arriving = self._arriving, []
            try:
                await loop.run_in_executor(self._thread, self._step, arriving)
            except Exception as error:
                for generation in self._on_end.keys() - self._arriving:
                    generation.fail(error)
            # The handlers that this wakes run during the next step.
            for generation in self._on_end.keys() - self._arriving:
                if generation.is_over:
                    self._batch.leave(generation.jobs)
                    self._on_end.pop(generation)()
                    generation.has_news.set()
                elif generation.wants_each_token:
                    generation.has_news.set()

    def _step(self, arriving: list[Generation]) -> None:
        for generation in arriving:
            try:
                if not generation.is_abandoned:
                    self._batch.join(generation.jobs)
            except Error as error:
                self._batch.leave(generation.jobs)
                generation.fail(error)
        self._batch.step()
