"""What `wootz.compile` says about the usual mistakes in exporting."""

import re
import warnings

import torch
from torch.export import ExportedProgram
from torch.fx import Node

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

# The arguments that put an operator in training mode, if they are true or not 0.
_TRAINING_ARGUMENTS = ("train", "training", "dropout_p")


def explain_failure(module: torch.nn.Module, error: Exception) -> str:
    """The remedy comes last, where it is read after PyTorch's long messages."""
    message = f"torch.export cannot export {type(module).__name__}: {error}"
    remedy = next((text for sign, text in _REMEDIES.items() if re.search(sign, message)), None)
    return message if remedy is None else f"{message.rstrip()}\n\n{remedy}"


def warn_if_training(module: torch.nn.Module, program: ExportedProgram) -> None:
    """A new module is in training mode. That gets a warning only where it changes the answers."""
    submodules = dict(module.named_modules(remove_duplicate=False))
    for graph in program.graph_module.modules():
        for node in graph.graph.nodes if isinstance(graph, torch.fx.GraphModule) else ():
            path, _ = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
            if submodules.get(path, module).training and _trains(node):
                warnings.warn(
                    f"{type(module).__name__} is in training mode, so {node.target}"
                    f"{f' in {path!r}' if path else ''} will act as in training on every call. "
                    "For inference, call .eval() before wootz.compile.",
                    stacklevel=5,
                )
                return


def _trains(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    names = [argument.name for argument in node.target._schema.arguments]
    given = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    drops_nothing = given.get("p") == 0 or given.get("dropout") == 0
    return not drops_nothing and any(given.get(name) for name in _TRAINING_ARGUMENTS)
