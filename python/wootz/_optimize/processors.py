"""The one logits processor of `generate` that can take as long as a compiled step."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor
from transformers.generation import SuppressTokensLogitsProcessor

from wootz._optimize.stand_ins import StandIn


class QuickerProcessors(StandIn):
    """Stands for the method that lists a generation's processors."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        processors = self.__wrapped__(*args, **kwargs)
        return type(processors)(
            _Suppress(x.suppress_tokens) if type(x) is SuppressTokensLogitsProcessor else x
            for x in processors
        )


class _Suppress(SuppressTokensLogitsProcessor):  # type: ignore[misc]
    """Its parent compares the whole vocabulary with each of the tokens, at every step."""

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        tokens = self.suppress_tokens.to(scores.device)
        known = tokens[(tokens >= 0) & (tokens < scores.shape[-1])]
        return scores.index_fill(-1, known.long(), -math.inf)
