"""Checks an entry of PyTorch's OpInfo through plain `torch.export` and `wootz.load`."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

import wootz
from tests.conformance.samples import NotExportableError, Sample, archive_of, inputs_of, samples_of
from tests.conformance.verdicts import (
    Outcome,
    assert_agrees,
    assert_same_type,
    one_line,
    verdict_on,
    worst_of,
)
from tests.support.eager_oracle import load
from tests.support.reconstruction import determined_by

BATCH_SIZE = 16
NEARBY_INPUTS = 256

# Their elements are whatever the memory held.
UNINITIALIZED = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
    "resize_",
    "resize_as_",
}

_EXPORT_DIFFERS = Outcome("not exportable", "PyTorch's export differs from eager", unexported=1)


def check_entry(name: str, dtype: torch.dtype, folder: Path, most: int | None = None) -> Outcome:
    """Checks every sample, or `most` of them, evenly spread. `folder` keeps the exports."""
    samples = samples_of(name, dtype)
    if most is not None:
        samples = samples[:: -(-len(samples) // most) or 1]
    folder = folder / torch.__version__ / str(dtype).removeprefix("torch.") / name
    batches = [samples[i : i + BATCH_SIZE] for i in range(0, len(samples), BATCH_SIZE)]
    return worst_of(x for batch in batches for x in _check_batch(name, batch, folder))


def _check_batch(name: str, samples: Sequence[Sample], folder: Path) -> Iterator[Outcome]:
    """A batch that fails as a whole is taken apart, so that no sample hides another's fault."""
    try:
        run = partial(_run, load(archive_of(samples, folder)), samples)
        results = run()
    except Exception as error:
        if len(samples) > 1 and not _lacks_operator(error):
            parts = [x for sample in samples for x in _check_batch(name, [sample], folder)]
            if isinstance(error, wootz.Error) and all(x.verdict == "right" for x in parts):
                parts.append(Outcome("wrong", f"only together: {one_line(error)}", 0))
            yield from parts
        elif isinstance(error, NotExportableError):
            yield Outcome("not exportable", " ".join(str(error).split()), unexported=1)
        elif verdict_on(error) == "wrong" and _export_differs(name, samples, 0, folder):
            yield _EXPORT_DIFFERS
        else:
            yield Outcome(verdict_on(error), f"{samples[0]}: {one_line(error)}", len(samples))
        return
    draws = cache(lambda: [run() for _ in range(33)])
    for i, sample in enumerate(samples):
        fault = _fault_in(name, sample, results[i], lambda i=i: [x[i] for x in draws()])
        if fault is None:
            yield Outcome("right")
        elif _export_differs(name, samples, i, folder):
            yield _EXPORT_DIFFERS
        else:
            yield Outcome("wrong", f"{sample}: {fault}")


def _export_differs(name: str, samples: Sequence[Sample], i: int, folder: Path) -> bool:
    """Whether PyTorch itself, given the file, fails to get eager's answer for sample `i`."""
    module = torch.export.load(io.BytesIO(archive_of(samples, folder))).module()
    try:
        return _fault_in(name, samples[i], _run(module, samples)[i], None) is not None
    except (RuntimeError, AssertionError):
        return len(samples) == 1


def _lacks_operator(error: Exception) -> bool:
    """Whether the refusal names an operator and no reason, so that no sample of it can run."""
    return verdict_on(error) == "refused" and re.search(r"^  \S+$", str(error), re.M) is not None


def _run(model: Callable[..., Any], samples: Sequence[Sample]) -> list[list[Any]]:
    """For each sample its results, and then its tensors as the call left them."""
    inputs = inputs_of(samples)
    results = model(inputs)
    tensors = iter(inputs)
    return [
        [*result, *(next(tensors) for _ in sample.tensors())]
        for sample, result in zip(samples, results, strict=True)
    ]


def _in_eager(name: str, sample: Sample, widen: bool = False) -> list[Any]:
    tensors = [_widened(x) if widen else x for x in sample.tensors()]
    return determined_by(name, [*sample(iter(tensors)), *tensors])


def _widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float64)) if x.is_floating_point() else x


def _errors_nearby(name: str, sample: Sample, i: int) -> torch.Tensor:
    """Eager's worst error in each element of result `i`, as the inputs' last bits change."""
    generator = torch.Generator().manual_seed(0)
    errors = []
    for _ in range(NEARBY_INPUTS):
        tensors = sample.tensors()
        for x in filter(torch.is_floating_point, tensors):
            memory = x.new_empty(0).set_(x.untyped_storage())
            places = torch.randint(-16, 17, memory.shape, generator=generator)
            memory += memory * places * torch.finfo(x.dtype).eps
        wide = [_widened(x.clone()) for x in tensors]
        eagers, exact = (determined_by(name, [*sample(iter(xs)), *xs])[i] for xs in (tensors, wide))
        errors.append((eagers - exact).abs().nan_to_num(0, 0))
    return torch.stack(errors).amax(0)


def _fault_in(
    name: str, sample: Sample, actual: list[Any], draws: Callable[[], list[Any]] | None
) -> str | None:
    state = torch.get_rng_state()
    expected = _in_eager(name, sample)
    is_random = not torch.equal(state, torch.get_rng_state())
    exact = cache(partial(_in_eager, name, sample, widen=True))
    place = "the results"
    try:
        actual = determined_by(name, actual)
        assert len(actual) == len(expected), f"{len(actual)} results for {len(expected)}"
        for i, (ours, eagers) in enumerate(zip(actual, expected, strict=True)):
            place = f"result {i}"
            if name in UNINITIALIZED or is_random:
                assert_same_type(ours, eagers)
            elif isinstance(eagers, str | None):
                assert ours == eagers
            else:
                nearby = partial(_errors_nearby, name, sample, i)
                assert_agrees(ours, eagers, lambda i=i: exact()[i], nearby)
        if is_random and draws is not None:
            place = "the range of the draws"
            ours_drawn = [determined_by(name, x) for x in draws()]
            _assert_same_range(ours_drawn, [_in_eager(name, sample) for _ in range(128)])
    except (AssertionError, RuntimeError, TypeError) as error:
        return f"{place}: {one_line(error)}"
    return None


def _assert_same_range(ours: list[list[Any]], eagers: list[list[Any]]) -> None:
    """Of each result, the least, mean and greatest element of a typical draw is one that eager has
    drawn on both sides of. Equal distributions fail by chance less than once in 10^9."""

    def summaries(draws: list[list[Any]]) -> torch.Tensor:
        draws = [[x.double() for x in draw if x.numel()] for draw in draws]
        return torch.tensor([[(x.min(), x.mean(), x.max()) for x in xs] for xs in draws])

    typical, seen = summaries(ours).median(0).values, summaries(eagers)
    nearest = typical.clamp(seen.amin(0), seen.amax(0))
    torch.testing.assert_close(typical.float(), nearest.float(), equal_nan=True)
