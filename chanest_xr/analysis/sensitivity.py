"""How the input's NMSE depends on each condition."""

import pandas as pd

from chanest_xr.analysis.conditions import groups
from chanest_xr.metrics import decibels


def sensitivity(samples: pd.DataFrame, by: str, bins: int = 15) -> pd.DataFrame:
    """Return the count and three averages of NMSE, each named for what it is, by bin or category."""
    labels, centres = groups(samples, by, bins)
    grouped = samples.groupby(labels, observed=False)
    table = pd.DataFrame(
        {
            "count": grouped.size(),
            "mean_of_db": grouped["nmse_db"].mean(),
            "median_db": grouped["nmse_db"].median(),
            "db_of_mean": decibels(grouped["nmse"].mean().to_numpy()),
        }
    ).rename_axis(by)
    return table if centres is None else table.assign(centre=centres)
