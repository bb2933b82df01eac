"""Tells the objects of libraries that need not be installed."""

from __future__ import annotations

import sys


def is_a(obj: object, module_name: str, class_name: str) -> bool:
    """It imports nothing, since whoever holds an instance has."""
    return isinstance(obj, getattr(sys.modules.get(module_name), class_name, ()))
