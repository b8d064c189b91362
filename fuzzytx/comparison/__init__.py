"""`compare`: the gap in a mean, rate or sum between two groups of rows, split into mix, rate and volume.

- `pipeline`: the steps in order.
- `row_selection`: the rows of the baseline and of the current group.
- `comparison_data`, `column_screening`: the target, and the columns that may be credited.
- `segments`: the bins of each input, and conditions on them.
- `mix_terms`: the regressors of the mix, from the booster's contributions and from the differences between the groups.
- `rate_search`: the segments whose rate changed.
- `least_squares`, `estimates`: the regression on those terms, and standard errors from influence functions.
- `decomposition`: the parts of the gap.
- `headline`, `report`: the `Result`.
"""
