"""Generators of tables that several test modules share."""

import numpy as np
import pandas as pd


def make_rows(row_count, seed=0):
    """Return rows whose target `y` depends on `a`, `b` and `shop`, and not on `z`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "a": rng.random(row_count),
            "b": rng.random(row_count),
            "shop": rng.choice(["p", "q"], row_count),
            "z": rng.random(row_count),
        }
    )
    return table.assign(y=np.sin(5 * table["a"]) * table["b"] + (table["shop"] == "p") + rng.normal(0, 0.1, row_count))
