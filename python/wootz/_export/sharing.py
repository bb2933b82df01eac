"""Refuses state whose memory is shared in the modules, but would not be in the model."""

from collections.abc import Collection, Mapping

import torch
from torch.export import ExportedProgram

from wootz._errors import WootzNotImplementedError, WootzValueError


def require_whole_state(programs: Mapping[str, ExportedProgram], state: Collection[str]) -> None:
    """`state` names the tensors that any of the methods writes to."""
    if not state:
        return
    stored = {method: _dense_tensors(program) for method, program in programs.items()}
    for name in state:
        for method, tensors in stored.items():
            if name in tensors:
                _require_saved_together(name, tensors, programs[method].constants.keys())
        _require_one_name(name, stored)


def _dense_tensors(program: ExportedProgram) -> dict[str, torch.Tensor]:
    return {
        name: tensor
        for name, tensor in {**program.state_dict, **program.constants}.items()
        if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
    }


def _require_saved_together(
    name: str, tensors: Mapping[str, torch.Tensor], constants: Collection[str]
) -> None:
    """A file keeps memory shared only within one dtype, and among the weights or the constants."""
    written = tensors[name]
    for other, tensor in tensors.items():
        is_apart = tensor.dtype != written.dtype or (other in constants) != (name in constants)
        # One tensor under two names is one input of the graph.
        if is_apart and tensor is not written and _may_overlap(tensor, written):
            raise WootzNotImplementedError(
                f"the model writes to '{name}', which shares memory with '{other}'"
            )


def _may_overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    def end(x: torch.Tensor) -> int:
        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        return x.data_ptr() + (last + 1) * x.element_size() if x.numel() else x.data_ptr()

    return max(a.data_ptr(), b.data_ptr()) < min(end(a), end(b))


def _require_one_name(name: str, stored: Mapping[str, Mapping[str, torch.Tensor]]) -> None:
    """Methods share state by name, so one that has it under another would silently miss writes."""
    addresses = {_address(tensors[name]) for tensors in stored.values() if name in tensors} - {0}
    for method, tensors in stored.items():
        other = next((other for other in tensors if _address(tensors[other]) in addresses), None)
        if name not in tensors and other is not None:
            raise WootzValueError(
                f"the mutated buffer '{name}' is called '{other}' in the method '{method}'; "
                "methods share buffers by qualified name, so give it the same one in each"
            )


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
