"""NVIDIA's compiler, called directly, so that no driver is needed."""

import ctypes
import functools
import importlib.metadata
import re
from dataclasses import dataclass


@dataclass
class Compiled:
    ptx: bytes
    cubin: bytes
    log: str

    def _count(self, pattern):
        return max(int(number) for number in re.findall(pattern, self.log))

    @property
    def registers(self):
        return self._count(r"Used (\d+) registers")

    @property
    def spilled_bytes(self):
        return self._count(r"(\d+) bytes spill stores")


@functools.cache
def library():
    """That of the search path, which may be the stand-in's wrapper, or else NVIDIA's package."""
    try:
        return ctypes.CDLL("libnvrtc.so.13")
    except OSError:
        package = importlib.metadata.distribution("nvidia-cuda-nvrtc")
        return ctypes.CDLL(str(package.locate_file("nvidia/cu13/lib/libnvrtc.so.13")))


def compile_source(source, target, *options):
    nvrtc, program = library(), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    words = [word.encode() for word in (f"-arch={target}", "--ptxas-options=-v", *options)]
    status = nvrtc.nvrtcCompileProgram(program, len(words), (ctypes.c_char_p * len(words))(*words))

    def fetch(name):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
        output = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{name}")(program, output)
        return output.raw

    try:
        log = fetch("ProgramLog").rstrip(b"\0").decode()
        if status != 0:
            raise ValueError(f"NVRTC failed for {target}:\n{log}")
        return Compiled(fetch("PTX"), fetch("CUBIN"), log)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
