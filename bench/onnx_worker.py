"""The process of one engine with one published ONNX model."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from bench.engines import Call
from bench.onnx_files import PUBLISHED
from bench.worker import Timer, serve


class Session(Timer):
    def __init__(self, engine: str, model: str, threads: int) -> None:
        super().__init__(self._load)
        if engine == "wootz":
            import wootz.onnx

            wootz.onnx.replace_onnxruntime()
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self.model = PUBLISHED[model]
        self.path = self.model.path()
        self.path.read_bytes()
        self.runtime = onnxruntime
        self.options = onnxruntime.SessionOptions()
        self.options.intra_op_num_threads = threads
        if engine == "unoptimised":
            self.options.graph_optimization_level = (
                onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            )
        self.session: Any

    def _load(self) -> Call:
        self.session = self.runtime.InferenceSession(self.path, self.options)
        feed = self.model.feed(0)
        return lambda: self.session.run(None, feed)

    def save_answers(self, path: str) -> int:
        """Gives the number of kernels that the other sizes added to Wootz's cache."""
        cache = Path(os.environ["WOOTZ_CACHE_DIR"])
        before = len(list(cache.iterdir()))
        feeds = [self.model.feed(case) for case in range(len(self.model.sizes))]
        answers = [self.session.run(None, feed) for feed in feeds]
        added = len(list(cache.iterdir())) - before
        if self.model.steadied is not None:
            steady = self.runtime.InferenceSession(self.model.steadied(self.path), self.options)
            answers = [steady.run(None, feed) for feed in feeds]
        np.savez(path, *[x for outputs in answers for x in outputs])
        return added


if __name__ == "__main__":
    engine, model, threads = sys.argv[1:]
    serve(lambda: Session(engine, model, int(threads)))
