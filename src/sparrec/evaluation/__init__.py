"""Offline evaluation: metrics on held-out events, and whether a difference between models is significant."""

from sparrec.evaluation.comparison import Comparison
from sparrec.evaluation.runner import compare
from sparrec.evaluation.single_model import evaluate, fit_and_compare

__all__ = ["Comparison", "compare", "evaluate", "fit_and_compare"]
