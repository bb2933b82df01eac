"""Runs saved models on an emulated CPU, through the libwootz that was built for it."""

from __future__ import annotations

import io
import struct
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

import wootz
from tests.support.harness import ROOT

# DLPack's code for each kind of number.
CODES = {
    torch.bool: 6,
    torch.bfloat16: 4,
    **dict.fromkeys([torch.int8, torch.int16, torch.int32, torch.int64], 0),
    **dict.fromkeys([torch.uint8, torch.uint16, torch.uint32, torch.uint64], 1),
    **dict.fromkeys([torch.float16, torch.float32, torch.float64], 2),
    **dict.fromkeys([torch.complex64, torch.complex128], 5),
}
DTYPES = {(code, dtype.itemsize * 8): dtype for dtype, code in CODES.items()}


def build_runner(folder: Path, library_folder: Path, *flags: str) -> Path:
    program = folder / "run_model"
    source = Path(__file__).with_name("run_model.c")
    link = [f"-L{library_folder}", f"-Wl,-rpath,{library_folder}", "-lwootz", "-lm"]
    compiler = ["clang-19", "-fuse-ld=lld-19", f"-I{ROOT}/include", *flags]
    subprocess.run([*compiler, source, "-o", program, *link], check=True)
    return program


def encode(tensor: torch.Tensor) -> bytes:
    tensor = tensor.detach().clone()  # which keeps the order of the axes in memory
    data = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy().tobytes()
    head = struct.pack("<BBHi", CODES[tensor.dtype], tensor.dtype.itemsize * 8, 1, tensor.ndim)
    sizes = [*tensor.shape, *tensor.stride(), len(data)]
    return head + struct.pack(f"<{len(sizes)}q", *sizes) + data


def decode(data: bytes) -> list[torch.Tensor]:
    stream, tensors = io.BytesIO(data), []
    while head := stream.read(8):
        code, bits, _, rank = struct.unpack("<BBHi", head)
        *sizes, length = struct.unpack(f"<{2 * rank + 1}q", stream.read(16 * rank + 8))
        tensor = torch.empty(sizes[:rank], dtype=DTYPES[code, bits])
        if length > 0:
            elements = torch.frombuffer(bytearray(stream.read(length)), dtype=tensor.dtype)
            tensor.view(-1).copy_(elements)
        tensors.append(tensor)
    return tensors


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


@dataclass
class Machine:
    emulator: Sequence[str]
    runner: Path
    target: str

    def run(self, file: Path, inputs: Any, threads: int = 2) -> list[torch.Tensor]:
        """The flat outputs. A failure raises RuntimeError with the library's message."""
        command = [*self.emulator, str(self.runner), str(file), str(threads)]
        data = b"".join(map(encode, tensors_in(inputs)))
        result = subprocess.run(command, input=data, capture_output=True)
        if result.returncode != 0:
            raise RuntimeError(f"status {result.returncode}: {result.stderr.decode()}")
        return decode(result.stdout)

    def save(self, model: wootz.Model, folder: Path) -> Path:
        model.save(folder / "model.wootz", targets=[self.target])
        return folder / "model.wootz"
