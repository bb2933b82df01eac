"""Makes calls of a declared operator from its schema and samples, and runs many in one model."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # registers the operators of PT2E
import transformers.integrations.moe  # noqa: F401  (registers operators that Wootz declares)
from torch.utils import _pytree as pytree

from tests.support import vision_operators
from tests.support.eager_oracle import archive_of, load
from tests.support.older_pytorch import lacks_operator
from tests.support.reconstruction import determined_by
from wootz._backend import head_losses  # noqa: F401  (registers an operator)
from wootz._core import OperatorInfo
from wootz._export.whole_operators import kept_whole

with suppress(ModuleNotFoundError):  # as does this, which a GPU host's older PyTorch may lack
    import torch.nn.modules.linear_cross_entropy

vision_operators.register()

# Their operators are also given NaN, infinities, zeros and the limits of the integers.
ELEMENTWISE_FAMILIES = {"arithmetic", "math", "logic", "activations"}


class Vocabulary:
    """The functions that samples are written in. Tensors of data have the dtype under test."""

    def __init__(self, dtype: torch.dtype, seed: str) -> None:
        self.dtype = dtype
        self.generator = torch.Generator().manual_seed(zlib.crc32(seed.encode()))

    def t(self, *shape: int, low: float = -4, high: float = 4) -> torch.Tensor:
        if not self.dtype.is_signed:
            low, high = max(low, 0), min(high, 1) if self.dtype == torch.bool else high
        values = torch.rand(shape, dtype=torch.float64, generator=self.generator)
        values = values * (high - low) + low
        return (values if self.dtype.is_floating_point else values.round()).to(self.dtype)

    def edges(self, *shape: int) -> torch.Tensor:
        choices: list[float] = [0, 1]
        if self.dtype.is_floating_point:
            choices += [math.nan, math.inf, -math.inf, -0.0, -1, 0.5, -2.5, 1e-3, 100, -100]
        elif self.dtype != torch.bool:
            limits = torch.iinfo(self.dtype)
            # Eager itself traps when it divides the lowest integer by -1.
            choices += [limits.max, limits.min + 1, 2, 7, -1 if limits.min < 0 else 3]
        return torch.tensor(choices, dtype=self.dtype)[self.index(len(choices), *shape)]

    def nonzero(self, *shape: int) -> torch.Tensor:
        values = self.t(*shape)
        return values.masked_fill(values == 0, 1)

    def distinct(self, *shape: int) -> torch.Tensor:
        if self.dtype == torch.bool:
            raise ValueError("there are too few bools")
        count = math.prod(shape)
        return self.places(count, count).view(shape).to(self.dtype)

    def index(self, limit: int, *shape: int) -> torch.Tensor:
        return torch.randint(limit, shape, generator=self.generator)

    def places(self, limit: int, count: int) -> torch.Tensor:
        return torch.randperm(limit, generator=self.generator)[:count].clone()

    def mask(self, *shape: int) -> torch.Tensor:
        return self.index(2, *shape).bool()

    def regular(self, *shape: int) -> torch.Tensor:
        """Square matrices, of the last size, that are far from singular and need pivoting."""
        n = shape[-1]
        noise = self.t(*shape, n, low=-1, high=1).double() / math.sqrt(n)
        return (noise + 2 * torch.eye(n)[self.places(n, n)]).to(self.dtype)

    def definite(self, *shape: int) -> torch.Tensor:
        factor = self.regular(*shape).double()
        return (factor @ factor.mT / 2).to(self.dtype)

    def regions(self, images: int, extent: int, count: int) -> torch.Tensor:
        """An image and two corners in each row. Some reach past the edges of the image."""
        corners = self.t(count, 2, low=-extent / 8, high=extent)
        sizes = self.t(count, 2, low=0, high=extent / 2)
        return torch.cat([self.index(images, count, 1).to(self.dtype), corners, corners + sizes], 1)

    def names(self) -> dict[str, Any]:
        functions = [
            "t",
            "edges",
            "nonzero",
            "distinct",
            "index",
            "places",
            "mask",
            "regular",
            "definite",
            "regions",
        ]
        dtypes = ("float16", "bfloat16", "float32", "float64", "int32", "int64")
        names = {name: getattr(self, name) for name in functions}
        names |= {name: getattr(torch, name) for name in dtypes}
        return names | {"torch": torch, "inf": math.inf}

    def evaluate(self, sample: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
        names = self.names() | {"call": lambda *args, **kwargs: (args, kwargs)}
        args, kwargs = eval(f"call({sample})", names)
        return args, kwargs


@dataclass
class Case:
    operator: str
    label: str
    function: Callable[..., Any]
    arguments: dict[str, Any]

    def __call__(self, tensors: Iterator[torch.Tensor]) -> list[Any]:
        """The results, then every argument that the call may have written to."""
        leaves, spec = pytree.tree_flatten(self.arguments)
        leaves = [next(tensors) if isinstance(x, torch.Tensor) else x for x in leaves]
        arguments = pytree.tree_unflatten(leaves, spec)
        written = [name for name in self.written() if arguments.get(name) is not None]
        arguments |= {name: arguments[name].clone() for name in written}
        results = pytree.tree_leaves(self.function(**arguments))
        return results + [arguments[name] for name in written]

    def written(self) -> list[str]:
        schema = getattr(self.function, "_schema", None)
        return [
            parameter.name
            for parameter in (schema.arguments if schema else [])
            if parameter.is_write or parameter.name.startswith("running_")
        ]

    def tensors(self) -> list[torch.Tensor]:
        return [x for x in pytree.tree_leaves(self.arguments) if isinstance(x, torch.Tensor)]

    def variables(self) -> list[bool]:
        """Which of `tensors()` may have a gradient."""
        return [
            x.is_floating_point() and name not in self.written()
            for name, argument in self.arguments.items()
            for x in pytree.tree_leaves(argument)
            if isinstance(x, torch.Tensor)
        ]

    def in_eager(self) -> list[Any]:
        return self(iter(self.tensors()))

    def in_float64(self) -> list[Any]:
        return self(x.double() if x.is_floating_point() else x for x in self.tensors())


def has_overloads(info: OperatorInfo) -> bool:
    """The others are Python's functions of numbers."""
    return info.name.count(".") == 2


def overload_of(name: str) -> Any:
    space, packet, overload = name.split(".")
    return getattr(getattr(getattr(torch.ops, space), packet), overload)


def complete(op: Any, sample: str, words: Vocabulary, tensor: Callable[..., Any]) -> dict[str, Any]:
    """A sample's arguments by name, with one made up for each that has no default."""
    args, arguments = words.evaluate(sample)
    parameters = op._schema.arguments
    arguments |= {parameter.name: x for parameter, x in zip(parameters, args, strict=False)}
    made_up: dict[str, Callable[[], object]] = {
        "Tensor": lambda: tensor(3, 19),
        "number": lambda: 2,
        "int": lambda: 1,
        "bool": bool,
    }
    for parameter in parameters:
        if parameter.name not in arguments and not parameter.has_default_value():
            arguments[parameter.name] = made_up[str(parameter.type)]()
    return arguments


def runs_in_eager(case: Case) -> bool:
    try:
        case.in_eager()
    except (RuntimeError, TypeError, IndexError, ValueError, AssertionError):
        return False
    return True


def samples_of(info: OperatorInfo) -> list[str]:
    return [sample.strip() for sample in info.samples.split(";")]


def cases_of_sample(info: OperatorInfo, sample: str, dtype: torch.dtype) -> list[Case]:
    """Those that eager accepts in this dtype."""
    op = overload_of(info.name)
    words = Vocabulary(dtype, info.name + sample)
    cases: list[Case] = []
    for tensor in [words.t, words.edges] if info.family in ELEMENTWISE_FAMILIES else [words.t]:
        try:
            arguments = complete(op, sample, words, tensor)
        except (RuntimeError, ValueError):
            continue
        cases.append(Case(info.name, f"{info.name}({sample}) on {tensor.__name__}", op, arguments))
    return [case for case in cases if runs_in_eager(case)]


def cases_of(info: OperatorInfo, dtype: torch.dtype) -> list[Case]:
    if lacks_operator(info.name):
        return []
    return [case for sample in samples_of(info) for case in cases_of_sample(info, sample, dtype)]


def derived_cases(info: OperatorInfo, case: Case) -> list[Case]:
    """The same call through each in-place or `out=` overload that ATen has for it."""

    def inputs(op: Any) -> list[tuple[str, str]]:
        return [(x.name, str(x.type)) for x in op._schema.arguments if not x.is_out]

    def overloads(name: str) -> list[Any]:
        packet = getattr(torch.ops.aten, name, None)
        every = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
        return [
            op for op in every if inputs(op) == inputs(case.function) and op is not case.function
        ]

    name = info.name.split(".")[1]
    cases = []
    if "in-place" in info.derived_forms:
        for op in overloads(f"__i{name[2:]}" if name.endswith("__") else f"{name}_"):
            cases.append(Case(info.name, f"{op} for {case.label}", op, case.arguments))
    if "out" in info.derived_forms:
        for op in overloads(name):
            outs = [x.name for x in op._schema.arguments if x.is_out]
            # PyTorch cannot trace the overloads that it generates, nor resize by the data.
            if outs and not {torch.Tag.generated, torch.Tag.dynamic_output_shape} & set(op.tags):
                buffers = dict(zip(outs, map(torch.zeros_like, case.in_eager()), strict=False))
                cases.append(
                    Case(info.name, f"{op} for {case.label}", op, case.arguments | buffers)
                )

    def is_faithful(form: Case) -> bool:
        """Eager's own forms sometimes resize their target, or give another answer."""
        ours, plain = form.in_eager()[0], case.in_eager()[0]
        target = form.arguments[form.written()[0]]
        return target.shape == plain.shape and torch.allclose(ours, plain.to(ours), equal_nan=True)

    return [form for form in cases if runs_in_eager(form) and is_faithful(form)]


class Batch(torch.nn.Module):
    def __init__(self, cases: Sequence[Case]) -> None:
        super().__init__()
        # A closure, so that copying the module does not copy the operators.
        self.run: Callable[[Iterator[torch.Tensor]], list[list[Any]]] = lambda tensors: [
            case(tensors) for case in cases
        ]

    def forward(self, tensors: list[torch.Tensor]) -> list[list[Any]]:
        return self.run(iter(tensors))


def _exact(case: Case, result: int) -> Any:
    return _determined(case, case.in_float64())[result]


def assert_agrees(actual: Any, expected: Any, exact: Callable[[], Any]) -> None:
    """Each element is within PyTorch's default tolerance of eager's, or of the float64 answer.

    The second excuses only eager's own rounding: it rounds inside some half-precision operators.
    """
    if isinstance(expected, torch.Tensor) and expected.is_floating_point():
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        rtol, atol = torch.testing._comparison.default_tolerances(expected)
        if not torch.allclose(actual, expected, rtol, atol, equal_nan=True):
            better = exact().to(expected.dtype)
            is_better = torch.isclose(actual, better, rtol, atol, equal_nan=True)
            expected = torch.where(is_better, better, expected)
    torch.testing.assert_close(actual, expected, equal_nan=True)


def _determined(case: Case, results: Sequence[Any]) -> list[Any]:
    """The results are followed by the tensors that were written."""
    count = len(results) - len(case.written())
    parts = [part for part in (results[:count], results[count:]) if part]
    return [x for part in parts for x in determined_by(case.operator.split(".")[1], part)]


def failures_of(
    cases: Sequence[Case], decompose: bool = False, must_export: bool = True
) -> list[str]:
    """Compiles the cases as one model. If that fails, halves them to find the ones to blame."""
    if not cases:
        return []
    # Without any tensor among the inputs the results would be NumPy arrays.
    tensors = [x.clone() for case in cases for x in case.tensors()] or [torch.zeros(1)]
    archive = None
    try:
        with nullcontext() if decompose else kept_whole():
            archive = archive_of(Batch(cases), tensors, decompose=decompose)
        results = load(archive)(tensors)
    except Exception as error:
        if len(cases) > 1:
            halves = cases[: len(cases) // 2], cases[len(cases) // 2 :]
            blamed = [x for half in halves for x in failures_of(half, decompose, must_export)]
            return blamed or ([] if archive is None else [f"only together: {error}"])
        if archive is None and not must_export:
            return []
        return [f"{cases[0].label}: {type(error).__name__}: {' '.join(str(error).split())}"]
    failures = []
    for case, actual in zip(cases, results, strict=True):
        comparable = partial(_determined, case)
        for i, pair in enumerate(zip(comparable(actual), comparable(case.in_eager()), strict=True)):
            if ".empty" in case.operator or ".new_empty" in case.operator:
                pair = (pair[0], torch.zeros_like(pair[1]))
            try:
                assert_agrees(*pair, partial(_exact, case, i))
            except (AssertionError, RuntimeError) as error:
                failures.append(f"{case.label}, result {i}: {' '.join(str(error).split())}")
    return failures
