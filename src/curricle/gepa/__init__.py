"""One-line replacements for `gepa.optimize` and gepa's `optimize_anything`."""

from curricle.gepa._anything import optimize_anything
from curricle.gepa._optimize import optimize, swapped_in

__all__ = ["optimize", "optimize_anything", "swapped_in"]
