"""Reads a pretrained model from its folder, and refuses one that is no decoder."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import transformers

from wootz._errors import Error, WootzValueError

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt")


def require_decoder(name: str, config: Any, model: Any = None) -> None:
    if getattr(config, "is_encoder_decoder", False):
        raise WootzValueError(f"{name} is an encoder-decoder, and wootz.text takes only decoders")
    if model is not None and (not model.can_generate() or model.get_output_embeddings() is None):
        raise WootzValueError(
            f"{name} is no decoder with a head for text; load it with AutoModelForCausalLM"
        )


def read(name: str, folder: Path, trust_remote_code: bool, allow_pickle: bool) -> tuple[Any, Any]:
    """The model, whose weights stay in their files where they can, and its tokenizer or None."""
    if not (folder / "config.json").is_file():
        raise WootzValueError(f"{name} has no config.json, so it is no transformers model")
    if not allow_pickle and not any(folder.glob("*.safetensors")):
        raise WootzValueError(
            f"{name} has no safetensors weights. If it has pickled ones, which can run code, and "
            "you trust them, pass allow_pickle=True or --allow-pickle"
        )
    try:
        return _read(name, folder, {"trust_remote_code": trust_remote_code}, allow_pickle)
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise WootzValueError(f"transformers cannot read {name}: {error}") from error


def _read(name: str, folder: Path, trust: dict[str, bool], allow_pickle: bool) -> tuple[Any, Any]:
    config = transformers.AutoConfig.from_pretrained(folder, **trust)
    require_decoder(name, config)
    is_known = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if not is_known and "AutoModelForCausalLM" not in getattr(config, "auto_map", {}):
        raise WootzValueError(f"{name} is no decoder of text: its kind is {config.model_type}")
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        dtype="auto",
        # A configuration may name kernels on the hub, which are code too.
        attn_implementation="eager",
        experts_implementation="eager",
        use_safetensors=None if allow_pickle else True,
        output_loading_info=True,
        **trust,
    )
    if missing := sorted(report["missing_keys"]):
        raise WootzValueError(
            f"{name} is no decoder of text, or is incomplete: it lacks {len(missing)} weights, "
            f"such as {missing[0]}"
        )
    has_tokenizer = any((folder / file).is_file() for file in _TOKENIZER_FILES)
    tokenizer = (
        transformers.AutoTokenizer.from_pretrained(folder, **trust) if has_tokenizer else None
    )
    return model, tokenizer
