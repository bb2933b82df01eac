"""Tracing cannot see every way in which a model keeps its past. So a compiled one must give eager's
logits after a short prompt and a few more tokens, or it is refused."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wootz import _core
from wootz._errors import WootzNotImplementedError, WootzValueError
from wootz.text._compile.recurrence import State, states_in
from wootz.text._compile.tracing import CHUNK_TOKENS, cache_keyword
from wootz.text._compile.weights import Weights

_STEPS = 6
_EXACT = 5e-4
_TOLERANCES = {"float16": 2e-2, "bfloat16": 0.2, "int8": 0.3, "int4": 0.8}
"""Of an error in the logits, as a share of their spread. Random tokens give far more than text."""


@dataclass
class Reference:
    tokens: list[int]
    logits: NDArray[np.float32]
    """After each of the last tokens."""
    states: list[State]


def run_eager(weights: Weights, token_count: int, context_length: int) -> Reference:
    name = type(weights.model).__name__
    count = min(2 * CHUNK_TOKENS + 3 + _STEPS, context_length)
    tokens = np.random.default_rng(0).integers((token_count + 1) // 2, size=count).tolist()
    # Its embedding may be zero, and then all experts tie.
    padding = getattr(weights.model.config, "pad_token_id", None)
    tokens = [(x + 1) % token_count if x == padding else x for x in tokens]
    try:
        output = weights.call(
            weights.streamed,
            "eager",
            input_ids=torch.tensor([tokens]),
            use_cache=True,
            return_dict=True,
        )
    except MemoryError:
        raise
    except Exception as error:
        raise WootzValueError(f"{name} fails on token ids in PyTorch itself: {error}") from error
    logits = output.logits[0, -_STEPS - 1 :].float().numpy()
    if np.isnan(logits).any():
        raise WootzValueError(f"{name} gives logits that are NaN in PyTorch itself")
    cache = getattr(output, cache_keyword(weights.model), None)
    return Reference(tokens, logits, states_in(cache))


def _errors(actual: NDArray[np.float32], expected: NDArray[np.float32]) -> NDArray[np.float64]:
    """For each row. A shift of a whole row changes no probability, so it is not in the spread."""
    # A model may rule tokens out by logits that are as low as can be.
    usable = (np.abs(expected) < 1e30).all(axis=0)
    ours, eager = (x[:, usable].astype(np.float64) for x in (actual, expected))
    spread = eager.std(axis=1) + 1e-2 * np.abs(eager).mean(axis=1) + 1e-30
    errors = np.sqrt(np.square(ours - eager).mean(axis=1)) / spread
    return np.asarray(np.nan_to_num(errors, nan=np.inf))


def require_agreement(
    name: str, model: _core.Model, reference: Reference, options: Mapping[str, Any]
) -> None:
    decoder = _core.Decoder(model, None)
    prompt = len(reference.tokens) - len(reference.logits) + 1
    sequence = _core.TokenSequence(decoder)
    pieces = [reference.tokens[:prompt], *([token] for token in reference.tokens[prompt:])]
    logits = np.stack([sequence.extend(piece) for piece in pieces])

    narrow = [
        str(options.get(x)).rpartition(".")[2] for x in ("weight_dtype", "precision", "cache")
    ]
    tolerance = max(_TOLERANCES.get(x, _EXACT) for x in narrow)
    # A near tie between two experts may go the other way at a token or two.
    error = float(np.median(_errors(logits, reference.logits)))
    if error > tolerance:
        raise WootzNotImplementedError(
            f"{name} cannot be compiled: its logits differ from eager's by {error:.1e} of their "
            f"spread, where {tolerance:.0e} is allowed. "
            + (
                "It may keep a part of its past where Wootz cannot see it"
                if tolerance == _EXACT
                else "It may not stand this precision"
            )
        )
    # This holds at any precision, unless something but attention passes between tokens.
    at_once = _core.TokenSequence(decoder).extend(reference.tokens)
    if _errors(at_once[None], logits[-1:])[0] > 1e-5:
        raise WootzNotImplementedError(
            f"{name} cannot be compiled: it keeps a part of its past where Wootz cannot see it, so "
            "its logits depend on how the tokens are fed"
        )
