"""Finds the modules of an object, and gives each that is worth compiling a Part."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from wootz._errors import WootzTypeError
from wootz._optimize import stand_ins
from wootz._optimize.foreign import is_a
from wootz._optimize.part import Part, Setup

_TASKS_WITHOUT_PADDING = {
    "fill-mask",
    "ner",
    "sentiment-analysis",
    "text-classification",
    "token-classification",
    "zero-shot-classification",
}


def optimize(obj: object, options: Mapping[str, Any]) -> None:
    setup = Setup(dict(options))
    setup.settings()  # so that a bad option is reported at once
    restore(obj)
    for path, module in _modules_of(obj):
        if is_a(module, "transformers.modeling_utils", "PreTrainedModel"):
            from wootz._optimize import processors, text_part

            text_part.TextPart.install(module, "forward", path, setup)
            if hasattr(module, "_get_logits_processor"):
                processors.QuickerProcessors.install(module, "_get_logits_processor")
        elif _is_worth_compiling(module, obj):
            Part.install(module, "forward", path, setup)
    if (found := _reader_without_padding(obj)) is not None:
        from wootz._optimize import text_part

        text_part.IgnoringPadding.install(obj, *found)


def restore(obj: object) -> None:
    for _, module in _modules_of(obj):
        stand_ins.remove_all(module)
    stand_ins.remove_all(obj)


def _modules_of(obj: object) -> Iterator[tuple[str, nn.Module]]:
    """A pipeline is no module itself, but has them as attributes."""
    attributes = {"": obj} if isinstance(obj, nn.Module) else getattr(obj, "__dict__", {})
    roots = {name: x for name, x in attributes.items() if isinstance(x, nn.Module)}
    if not roots:
        raise WootzTypeError(
            "expected a torch.nn.Module, a pipeline that holds some, or a transformers.Trainer, "
            f"got {type(obj).__name__}"
        )
    seen: set[nn.Module] = set()
    for name, root in roots.items():
        yield from root.named_modules(seen, name)


def _is_worth_compiling(module: nn.Module, obj: object) -> bool:
    # These only pass a dict of features from one to the next, around their model.
    if any(x.__module__.startswith("sentence_transformers.") for x in type(module).__mro__):
        return False
    if type(module).forward is nn.Module.forward:
        return False
    computing = (x for x in module.modules() if not isinstance(x, nn.Embedding))
    weights = (weight for x in computing for weight in x.parameters(recurse=False))
    return module is obj or any(nn.parameter.is_lazy(x) or x.ndim > 1 for x in weights)


def _reader_without_padding(obj: Any) -> tuple[str, nn.Module] | None:
    """A method that reads no result at a padded position, and the model whose results those are."""
    if is_a(obj, "sentence_transformers", "SentenceTransformer"):
        from sentence_transformers.sentence_transformer.modules import Pooling

        if len(obj) > 1 and type(obj[1]) is Pooling and hasattr(obj[0], "model"):
            return "encode", obj[0].model
    elif is_a(obj, "transformers.pipelines.base", "Pipeline"):
        return ("forward", obj.model) if obj.task in _TASKS_WITHOUT_PADDING else None
    return None
