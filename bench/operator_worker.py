"""The process of one engine for `bench.operators`. It holds one call at a time."""

import gc
import statistics
import sys
import warnings
from typing import Any

import torch
from torch.utils import _pytree as pytree

import wootz
from bench.operator_sizes import usual_call
from bench.worker import Timer, peak_growth, serve
from tests.support.operator_cases import Case
from tests.support.reconstruction import determined_by
from wootz._core import list_operators


class _Call(torch.nn.Module):
    """A call whose tensors are the module's arguments."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        leaves, spec = pytree.tree_flatten(case.arguments)

        def run(tensors: Any) -> Any:
            given = iter(tensors)
            values = [next(given) if isinstance(x, torch.Tensor) else x for x in leaves]
            return pytree.tree_leaves(case.function(**pytree.tree_unflatten(values, spec)))

        self.run = run

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.run(tensors)


def _moves_data(case: Case) -> bool:
    """Eager may give its argument back, or memory that it has not touched."""
    if "empty" in case.operator:
        return False
    results = pytree.tree_leaves(case.function(**case.arguments))
    given = {x.untyped_storage().data_ptr() for x in case.tensors()}
    return bool(case.written()) or not all(
        isinstance(x, torch.Tensor) and x.untyped_storage().data_ptr() in given for x in results
    )


def _error(actual: Any, expected: Any) -> float:
    """Relative to the norm of eager's finite elements. Its other ones must be matched."""
    ours, eagers = (torch.as_tensor(x) for x in (actual, expected))
    if not eagers.is_floating_point() and not eagers.is_complex():
        return float(not torch.equal(ours, eagers))
    finite = eagers.isfinite()
    if ours.shape != eagers.shape or not torch.equal(ours.isfinite(), finite):
        return float("inf")
    ours, eagers = ours.where(finite, 0), eagers.where(finite, 0)
    largest = eagers.abs().max().clamp(min=1e-30) if eagers.numel() else 1
    return float(((ours - eagers) / largest).norm() / (eagers / largest).norm().clamp(min=1))


class Session(Timer):
    def __init__(self, engine: str, threads: int) -> None:
        warnings.simplefilter("ignore")
        torch.set_grad_enabled(False)
        # Wootz's process runs eager only to check, and its threads must not spin afterwards.
        torch.set_num_threads(threads if engine == "eager" else 1)
        self.engine = engine
        self.threads = threads
        self.operators = {info.name: info for info in list_operators()}
        gc.freeze()

    def prepare(self, name: str, dtype: str, scale: int) -> dict[str, Any] | None:
        """The call's shapes, and the memory that it first takes beyond its arguments."""
        self.call = lambda: None
        case = usual_call(self.operators[name], getattr(torch, dtype), scale)
        if case is None or not _moves_data(case):
            return None
        self.case, tensors = case, [x.clone() for x in case.tensors()]
        if self.engine == "eager":
            self.call = lambda: case.function(**case.arguments)
        else:
            try:
                model = wootz.compile(_Call(case), tuple(tensors), threads=self.threads)
            except wootz.Error as error:
                return {"refusal": str(error).splitlines()[0]}
            self.call = lambda: model(*tensors)
        shapes = " ".join(str(list(x.shape)) for x in tensors[:3])
        return {"shapes": shapes, "bytes": peak_growth(self.call)}

    def median_seconds(self, seconds: float) -> float:
        return statistics.median(self.time_calls(seconds))

    def error(self) -> float:
        """The worst among the results."""
        case, name = self.case, self.case.operator.split(".")[1]
        if self.operators[case.operator].is_random or case.written():
            return 0
        ours, eagers = (
            determined_by(name, pytree.tree_leaves(x))
            for x in (self.call(), case.function(**case.arguments))
        )
        compared = 1 if name in ("topk", "mode") else None  # Their ties may give any index.
        return max(map(_error, ours[:compared], eagers[:compared]), default=0)


if __name__ == "__main__":
    engine, threads = sys.argv[1:]
    serve(lambda: Session(engine, int(threads)))
