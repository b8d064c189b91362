"""Related tables: aggregates of the rows that precede each main row's cutoff, as inputs of a table model.

Descriptions:
- `aggregates`: what a model stores of a related table, and the formula of each statistic.
- `wording`: the names of the aggregates, their definitions, and the reasons of a prediction.

From files and frames to aggregates, for training and prediction alike:
- `sources` yields a table's raw cells in blocks, and `parsing` infers and parses their types.
- `keys` matches the keys, and `times` reads the event times and resolves the cutoffs.
- `history` selects the related rows that precede a cutoff. No later step sees any other row.
- `accumulator` reduces them to the aggregates, and `distinct_counter` counts distinct values in bounded memory.

Training and prediction:
- `planning` chooses the candidate aggregates from a sample, and `screening` removes the redundant ones.
- `matching` and `references` resolve the options, and check that the keys match.
- `table_fitting` and `table_scoring` run those steps for one table.
- `training` joins the aggregates to the main table for a command's pipeline, and `report` groups their importance.
- `model` is the saved model, which wraps that of the command. `outputs` restates its statuses and reasons.
"""
