import importlib
from typing import Any

from wootz._errors import WootzImportError


def require(package: str, purpose: str, extra: str = "text") -> Any:
    """Imports a package that only an extra installs."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise WootzImportError(
            f"{purpose} needs the package {error.name}: pip install 'wootz[{extra}]'"
        ) from error
