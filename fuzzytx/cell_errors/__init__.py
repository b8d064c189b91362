"""`outliers`: cells that disagree with the rest of their row.

- `pipeline`: the steps in order.
- `cell_table`, `number_scale`: the encoded table, and the scale on which each column of numbers is judged.
- `column_checks`, `number_check`, `label_check`: the model of one column given the others, and its p-values.
- `mean_model`, `cross_fitting`, `linear_relation`, `lookup`: the predictors that those models are made of.
- `tail_model`, `label_calibration`: p-values from a sample that may hold errors.
- `blame`: which cell of a suspicious row is the wrong one.
- `report`: the `Result`.
"""
