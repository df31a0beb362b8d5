"""Bootstrap confidence intervals: how much a figure owes to which users happened to be held out."""

import numpy as np

RESAMPLES = 2000
MIN_USERS = 20  # resampling fewer gives intervals that are far too narrow
_COUNTS_AT_ONCE = 2**22
COLUMNS = ["value", "low", "high", "seed_sd", "difference", "difference_low", "difference_high", "p_value", "seconds"]


def resampled_means(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From models × users × figures, and users × figures, to models × resamples × figures.

    Whole users are drawn, as one user's events are not independent, and every model gets the same draws.
    A mean is NaN where a resample holds none of that figure's users.
    """
    rng, users = np.random.default_rng(0), len(weights)
    step = max(1, _COUNTS_AT_ONCE // users)
    means = np.full((len(sums), RESAMPLES, weights.shape[1]), np.nan)
    for first in range(0, RESAMPLES, step):
        part = means[:, first : first + step]
        draws = [np.bincount(rng.integers(users, size=users), minlength=users) for _ in range(part.shape[1])]
        counts = np.array(draws, dtype=np.float64)
        totals = counts @ weights
        np.divide(counts @ sums, totals, out=part, where=totals > 0)
    return means


def interval(draws: np.ndarray) -> tuple[float, float]:
    """The middle 95%."""
    low, high = np.quantile(draws[~np.isnan(draws)], [0.025, 0.975])
    return float(low), float(high)


def p_value(differences: np.ndarray) -> float:
    """Two-sided, for a true difference of zero."""
    rarer = min((differences <= 0).sum(), (differences >= 0).sum())
    return min(1.0, 2 * float(rarer + 1) / (len(differences) + 1))


def summary(values: np.ndarray, draws: np.ndarray, enough: bool) -> dict[str, float | None]:
    """From each seed's figure and the resampled means. An interval needs `enough` users."""
    low, high = interval(draws) if enough else (None, None)
    spread = values.std(ddof=1) if len(values) > 1 else None
    return {"value": values.mean(), "low": low, "high": high, "seed_sd": spread}


def paired_difference(gap: float, draws: np.ndarray, enough: bool) -> dict[str, float | None]:
    """Likewise from the difference of two models' means, and its resamples."""
    low, high, p = (*interval(draws), p_value(draws)) if enough else (None, None, None)
    return {"difference": float(gap), "difference_low": low, "difference_high": high, "p_value": p}
