"""The generator of sample_data/repairs.csv."""

from pathlib import Path

import numpy as np
import pandas as pd

_ROW_COUNT = 1200
_ITEMS = ["tap", "boiler", "door", "window", "radiator", "shower", "sink", "lock"]
_ROOMS = ["kitchen", "bathroom", "hall", "bedroom", "basement"]
_EXTRA_COST_BY_FAULT = {"has a leak": 180, "is cracked": 70, "is noisy": 0, "is stuck": 0, "needs a check": 0}
_REMARKS = ["", "", ", tenant away", ", second visit", ", call first", ", since last week"]


def generate_repair_tickets(rng: np.random.Generator) -> pd.DataFrame:
    """Return tickets whose cost follows the fault, the tag `urgent` and the days that the ticket was open."""
    items, rooms, faults, remarks = (
        pd.Series(rng.choice(list(values), _ROW_COUNT)) for values in (_ITEMS, _ROOMS, _EXTRA_COST_BY_FAULT, _REMARKS)
    )
    tag_names = ["urgent", "warranty", "parts", "weekday", "ladder"]
    tags = pd.Series([";".join(rng.choice(tag_names, rng.integers(1, 4), replace=False)) for _ in range(_ROW_COUNT)])
    opened = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=_ROW_COUNT), "D")
    open_days = rng.integers(1, 15, _ROW_COUNT)
    cost = 60 + faults.map(_EXTRA_COST_BY_FAULT) + 50 * tags.str.contains("urgent") + 9 * open_days
    return pd.DataFrame(
        {
            "description": "The " + items + " in the " + rooms + " " + faults + remarks,
            "tags": tags,
            "opened": opened,
            "closed": opened + pd.to_timedelta(open_days, "D"),
            "cost": (cost + rng.normal(0, 20, _ROW_COUNT)).round(),
        }
    )


if __name__ == "__main__":
    sample_path = Path(__file__).parent.parent / "sample_data" / "repairs.csv"
    generate_repair_tickets(np.random.default_rng(0)).to_csv(sample_path, index=False)
