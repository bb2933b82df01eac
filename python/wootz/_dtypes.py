"""Dtypes by the names that Wootz, NumPy and PyTorch share."""

import re


def numpy_has(dtype: str) -> bool:
    return re.fullmatch(r"bool|u?int\d+|float(16|32|64)|complex(64|128)", dtype) is not None
