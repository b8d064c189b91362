"""Fuzzy association rules of the form IF conditions THEN the mean of the target.

The default method generates candidate rules on one half of the rows and tests them on the other half. The grid
method is the survey's section 3.2: one rule per cell of an F-transform. Feature matrices `x` have the shape
(column_count, row_count), and targets `y` the shape (output_count, row_count), with one indicator output per class.

Modules:
    pipeline: From a table and the options to a `Result`.
    conditions: Fuzzy sets on one column, and the candidate sets for a column.
    rule: The rule record, firing strengths and the confidence measure.
    search: The default method, from the split rows to the selected rules.
    screening: Preselection of the columns of a wide table.
    tokens, token_screening: Whether a text contains a word or a pair, and the selection of those to search.
    beam_search: Candidate generation.
    significance: Holdout tests and the multiple-testing correction.
    clustering: The design effect of grouped rows on those tests.
    selection: Selection of non-redundant rules, and their measures on all rows.
    decision_list: The order in which rules are applied, and the prediction of each.
    grid_rules: The grid method.
    all_targets: Mining with each column as the target in turn.
    baskets: Market-basket rules over order lines.
    search_data: Conversion from training data to search inputs, and from rules to a model.
    rules_model, formatting, report: The fitted model, its text, and the `Result`.
    pruning: Removal of the columns and tokens that no rule uses.
    constants: Tuned settings that several modules share.
"""
