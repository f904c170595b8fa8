"""The paper's check that NMSE follows from the conditions: regression trees, scored on held-out samples."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from chanest_xr.analysis.conditions import CONDITIONS

FEATURES = (*CONDITIONS, "profile")
LEAST_SAMPLES = 100
HELD_OUT = 0.2
_MOST_SAMPLES_PERMUTED = 20_000


@dataclass(frozen=True)
class Predictability:
    """Columns and rows named `tree` are a single tree's, and those named `ensemble` are boosted trees'."""

    scores: pd.DataFrame
    """r2, rmse_db and mae_db, by model."""
    importance: pd.DataFrame
    """By condition and model: how much R² falls when the condition is shuffled."""
    held_out: pd.DataFrame
    """The true NMSE in dB, and each model's prediction."""


def why_unpredictable(samples: pd.DataFrame) -> str | None:
    """Say why an R² would mean nothing, if it would."""
    usable = samples[np.isfinite(samples["nmse_db"])]
    if len(usable) < LEAST_SAMPLES:
        return f"It needs at least {LEAST_SAMPLES} samples with a finite NMSE, and there are {len(usable)}."
    if all(usable[name].nunique() == 1 for name in FEATURES):
        return "Every sample has the same conditions, so there is nothing to predict from."
    if np.ptp(usable["nmse_db"].quantile([0.25, 0.75]).to_numpy()) < 1e-3:
        return "The NMSE is the same for most samples, so there is nothing to predict."
    return None


def predictability(samples: pd.DataFrame, seed: int = 0) -> Predictability:
    # scikit-learn takes a second to import, which estimating and benchmarking should not pay.
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.inspection import permutation_importance
    from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error
    from sklearn.model_selection import train_test_split
    from sklearn.tree import DecisionTreeRegressor

    usable = samples[np.isfinite(samples["nmse_db"])]
    features = np.column_stack([usable[list(CONDITIONS)], pd.factorize(usable["profile"], sort=True)[0]])
    x, x_held, y, y_held = train_test_split(
        features, usable["nmse_db"].to_numpy(), test_size=HELD_OUT, random_state=seed
    )
    leaf = int(np.clip(len(y) // 100, 5, 20))
    models = {
        "tree": DecisionTreeRegressor(min_samples_leaf=leaf, random_state=seed),
        "ensemble": HistGradientBoostingRegressor(min_samples_leaf=leaf, early_stopping=False, random_state=seed),
    }
    metrics = {"r2": r2_score, "rmse_db": root_mean_squared_error, "mae_db": mean_absolute_error}
    held_out, importance, some = pd.DataFrame({"true": y_held}), {}, slice(_MOST_SAMPLES_PERMUTED)
    # The work is small, and on a busy machine OpenMP's threads mostly wait for each other.
    with threadpool_limits(1, user_api="openmp"):
        for name, model in models.items():
            held_out[name] = model.fit(x, y).predict(x_held)
            importance[name] = permutation_importance(
                model, x_held[some], y_held[some], random_state=seed
            ).importances_mean
    scores = {key: {name: metric(y_held, held_out[name]) for name in models} for key, metric in metrics.items()}
    return Predictability(pd.DataFrame(scores), pd.DataFrame(importance, index=list(FEATURES)), held_out)
