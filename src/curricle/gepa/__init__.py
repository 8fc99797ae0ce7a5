"""One-line replacements for `gepa.optimize` and gepa's `optimize_anything`."""

from curricle.gepa._anything import optimize_anything
from curricle.gepa._hosts import swapped_in
from curricle.gepa._optimize import optimize

__all__ = ["optimize", "optimize_anything", "swapped_in"]
