"""What `wootz.compile` says about the usual mistakes in exporting."""

import re

import torch

# PyTorch raises all of these as a few general types, so only the text tells them apart. The first
# that matches counts.
_REMEDIES = {
    r"to be a constant \([01]\)|0/1 specialized": (
        "An axis can be dynamic only if its size in the example is at least 2. "
        "The model then takes a size of 1 too."
    ),
    r"Constraints violated": (
        "With torch.export.Dim.AUTO in place of a named Dim, PyTorch works out which sizes fit."
    ),
    r"Could not guard on data-dependent": (
        "Python code cannot branch on a tensor's values in an export. Use torch.cond or "
        'torch.where, or else torch.compile(backend="wootz"), which allows it.'
    ),
    r"Unsupported input type <class 'numpy\.": (
        "Examples must be torch tensors: use torch.from_numpy. The model then takes arrays too."
    ),
    r"Unsupported input type": (
        "To pass the items of a mapping, such as a tokenizer's output, by name, give it as kwargs=."
    ),
    r"Cache'> in output": (
        "A key-value cache cannot be a result. Set config.use_cache = False, or keep the cache in "
        "buffers, as transformers.TorchExportableModuleWithStaticCache does."
    ),
}


def explain_failure(module: torch.nn.Module, error: Exception) -> str:
    """The remedy comes last, where it is read after PyTorch's long messages."""
    message = f"torch.export cannot export {type(module).__name__}: {error}"
    remedy = next((text for sign, text in _REMEDIES.items() if re.search(sign, message)), None)
    return message if remedy is None else f"{message.rstrip()}\n\n{remedy}"
