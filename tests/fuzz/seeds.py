"""Valid inputs for each fuzzer to start from. They are small, so mutations land on structure."""

from __future__ import annotations

import functools
import io
import itertools
import json
import struct
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.export import Dim

import wootz
from tests.conformance.onnx_nodes import cases

TARGETS = ["x86-64", "x86-64-v3", "aarch64"]
UNREAD_KEYS = {"stack_trace", "torch_fn", "from_node", "source_fn_stack"}


class Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


class Stateful(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(4, 4).t(), requires_grad=False)
        self.total = torch.nn.Buffer(torch.zeros(4, 4))

    def forward(self, x: torch.Tensor, options: dict[str, int]) -> dict[str, torch.Tensor]:
        self.total[options["row"]] += x.sum(0)
        return {"y": x @ self.weight + self.total[0]}


def count_up(x: torch.Tensor) -> Any:
    start = torch.zeros((), dtype=torch.int64)
    return torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (start, x))


def without_debug_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: without_debug_text(v) for k, v in value.items() if k not in UNREAD_KEYS}
    return [without_debug_text(item) for item in value] if isinstance(value, list) else value


def export(model: Any, *args: Any, decompose: bool = False) -> dict[str, bytes]:
    """The entries of a `.pt2` file in which the first axis of the first input may vary."""
    module = model if isinstance(model, torch.nn.Module) else Function(model)
    shapes = torch.export.ShapesCollection()
    shapes[args[0]] = {0: Dim.AUTO}
    program = torch.export.export(module, args, dynamic_shapes=shapes)
    file = io.BytesIO()
    torch.export.save(program.run_decompositions() if decompose else program, file)
    archive = zipfile.ZipFile(file)
    entries = {name: archive.read(name) for name in archive.namelist() if "sample" not in name}
    for name in entries:
        if name.endswith(".json"):
            tree = without_debug_text(json.loads(entries[name]))
            entries[name] = json.dumps(tree, separators=(",", ":")).encode()
    return entries


@functools.cache
def models() -> list[dict[str, bytes]]:
    """Between them they have each kind of step, and the ones that come first are the simplest."""
    torch.manual_seed(0)
    x, image, ids = torch.rand(6, 4), torch.rand(2, 4, 6, 6), torch.tensor([1, 0, 3])
    return [
        export(lambda x: x.exp() + 1, x),
        export(Stateful(), x, {"row": 1}),
        export(Stateful(), x, {"row": 1}, decompose=True),
        export(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.floor, (x,)), x),
        export(count_up, x),
        export(lambda x: (x.nonzero(), x[x > 0.5]), x),
        export(lambda x, ids: (x[ids], x.gather(1, ids.view(3, 1))), x, ids),
        export(lambda x: x[1::2].mul_(2).view(-1, 2, 2).permute(2, 0, 1).flip(1), x),
        export(lambda x: torch.cat(x.split([1, 3], 1)[::-1], 1).roll(1, 0).repeat(2, 1), x),
        export(lambda x: (x.softmax(1).var(0), *x.topk(2), x.cumsum(0).argmax(1)), x),
        export(lambda x: (F.pad(x, (1, 2)).unfold(1, 3, 2), x.diagonal(1), x.tril(1)), x),
        export(lambda x: torch.arange(1, x.shape[0] * 2, 3).to(torch.int32) // 2, x),
        export(lambda x: F.layer_norm(torch.einsum("ab,cb->acb", x, x), (4,)), x),
        export(lambda x, w: F.conv2d(x, w, None, 2, 1, 1, 2), image, torch.rand(4, 2, 3, 3)),
        export(lambda x, w: F.conv_transpose2d(x, w, None, 2, 1), image, torch.rand(4, 2, 3, 3)),
        export(lambda x: F.adaptive_avg_pool2d(F.max_pool2d(F.avg_pool2d(x, 2, 1), 2), 2), image),
        export(lambda x: F.interpolate(F.group_norm(x, 2), (5, 9), mode="bilinear"), image),
        export(lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), image),
    ]


def zipped(entries: dict[str, bytes], method: int = zipfile.ZIP_STORED) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, contents in entries.items():
            archive.writestr(zipfile.ZipInfo(name), contents, method)
    return file.getvalue()


def saved(name: str, save: Callable[[Path], object]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder, name))
        return Path(folder, name).read_bytes()


def arrays() -> dict[str, Any]:
    matrix = np.arange(6).reshape(2, 3)
    return {"a": matrix.astype("f4"), "b": matrix > 2, "scalar": np.array(1), "empty": matrix[:0]}


def pt2() -> Iterator[bytes]:
    yield from map(zipped, models()[:5])
    yield zipped(models()[1], zipfile.ZIP_DEFLATED)


def onnx() -> Iterator[bytes]:
    return (case.model for case in cases() if len(case.model) < 2000)


def program() -> Iterator[bytes]:
    for entries in models():
        yield from (text for name, text in entries.items() if name.endswith("/model.json"))


def sizes() -> Iterator[bytes]:
    s1, s2 = "Symbol('s1', positive=True, integer=True)", "Symbol('s2')"
    yield f"Add(Mul(Integer(2), {s2}), Integer(-1))".encode()
    for head in ("Add", "Mul", "Pow", "FloorDiv", "CleanDiv", "Mod", "PythonMod", "Min", "Max"):
        for number in (2, 2**63 - 1, -(2**63)):
            yield f"{head}(Add({s1}, Mod({s1}, Integer(3))), Integer({number}))".encode()
    a, b = "L['x'].size()[0]", "L['flat_args'][0].size()[1]"
    for guard in (
        f"{a} + 2 * {b} ** 2 == 23 and not -{a} // 4 != {b} % L['options']['n']",
        f"2 <= {a} <= 9223372036854775807 or False",
        f"(1 if {a} > 9 else abs(-2)) == min(2, max({b}, 4), 7)",
        f"math.floor({a} / 2.5) < math.ceil(float({b}) * 1e3) - math.trunc(torch.sym_float({a}))",
    ):
        yield guard.encode()


@functools.cache
def compiled(index: int, *targets: str) -> bytes:
    model = wootz.load(zipped(models()[index]))
    return saved("model.wootz", lambda path: model.save(path, targets=list(targets)))


def wootz_file() -> Iterator[bytes]:
    yield compiled(0, *TARGETS)
    yield compiled(0, "opencl", "sm_80")
    yield from (compiled(index, "x86-64") for index in range(1, 7))


def objects() -> Iterator[bytes]:
    for index, target in itertools.product((0, 3), TARGETS):
        for rest in compiled(index, target).split(b"\x7fELF")[1:]:
            code = b"\x7fELF" + rest
            table, count = struct.unpack_from("<Q12xH", code, 40)
            yield code[: table + 64 * count]


def npy() -> Iterator[bytes]:
    matrix = arrays()["a"]
    for array in [*arrays().values(), matrix.T, matrix.astype(">c8")]:
        for version in ((1, 0), (2, 0)):
            file = io.BytesIO()
            np.lib.format.write_array(file, array, version)
            yield file.getvalue()
    yield saved("a.npz", lambda path: np.savez(path, **arrays()))
    yield saved("a.npz", lambda path: np.savez_compressed(path, **arrays()))
    yield saved("a.npz", lambda path: wootz.save_tensors(path, arrays()))


def safetensors() -> Iterator[bytes]:
    packed = wootz.Buffer.zeros((2, 3), wootz.DType.float4_e2m1fn)
    for tensors in (arrays(), {"packed": packed}):
        yield saved("a.safetensors", functools.partial(wootz.save_tensors, tensors=tensors))


def max_checkpoint() -> Iterator[bytes]:
    for dtype, data_bytes in ((81, 24), (64, 3), (141, 48)):
        fields = struct.pack("<I3sBBII", 3, b"key", dtype, 2, 2, 3)
        header = b"\x93\xf0\x9f\x94\xa5++\x93" + struct.pack("<IIQ", 0, 1, len(fields) + 8) + fields
        yield header + struct.pack("<Q", len(header) + 8) + bytes(data_bytes)


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "program": program,
    "pt2": pt2,
    "onnx": onnx,
    "sizes": sizes,
    "wootz": wootz_file,
    "object": objects,
    "npy": npy,
    "safetensors": safetensors,
    "max": max_checkpoint,
}
