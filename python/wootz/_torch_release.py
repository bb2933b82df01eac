"""The releases of PyTorch that Wootz can trace with."""

from wootz._errors import WootzImportError

OLDEST = (2, 9)
NEWEST_TESTED = (2, 16)


def require_supported_torch() -> None:
    """A release that is newer than those tested is tried, since most change nothing here."""
    import torch

    # Without the suffix, by which a build from source such as 2.9.0a0 would come before 2.9.
    if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST:
        raise WootzImportError(
            "Wootz needs PyTorch {}.{} or later, and is tested up to {}.{}, but found {}; "
            "upgrade PyTorch".format(*OLDEST, *NEWEST_TESTED, torch.__version__)
        )
