"""Synthetic CT from cone-beam CT. For research; not a medical device."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from epcdiff.synthesis import synthesize

__all__ = ["synthesize"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Loaded on first use: Slicer's process and `epcdiff --help` import this package but must not import torch.
    if name == "synthesize":
        from epcdiff.synthesis import synthesize

        return synthesize
    raise AttributeError(f"module 'epcdiff' has no attribute {name!r}")
