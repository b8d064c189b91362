"""`rules`, compared with pysubgroup and mlxtend, each with up to three conditions, and with a decision tree."""

import functools
import multiprocessing

import numpy as np
import pandas as pd
import pysubgroup
from mlxtend.frequent_patterns import association_rules, fpgrowth
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import fuzzytx
from benchmarks import generators
from benchmarks.datasets import TASKS, Task, get_task, iter_business_tables, split_train_test
from benchmarks.measurement import (
    measure_peak_megabytes,
    measure_seconds,
    print_header,
    print_row,
    run_benchmarks,
    time_call,
)
from fuzzytx.core import metrics
from fuzzytx.rule_mining.rules_model import RulesModel

_TIMEOUT_SECONDS = 120
_MAX_INDICATORS_PER_COLUMN = 100


def mine_with_pysubgroup(table: pd.DataFrame) -> None:
    selectors = pysubgroup.create_selectors(table, nbins=5, ignore=["y"])
    task = pysubgroup.SubgroupDiscoveryTask(
        table, pysubgroup.NumericTarget("y"), selectors, pysubgroup.StandardQFNumeric(0.5), result_set_size=10, depth=3
    )
    pysubgroup.BeamSearch().execute(task)


def mine_with_mlxtend(table: pd.DataFrame) -> None:
    indicators = pd.get_dummies(table.apply(lambda column: pd.qcut(column, 3, labels=False)).astype("category"))
    # An itemset has three conditions and the target. This support prunes most long rules, which favours the peer.
    itemsets = fpgrowth(indicators, min_support=0.05, max_len=4, use_colnames=True)
    association_rules(itemsets, metric="lift", min_threshold=1.2)


def compare_speed() -> None:
    print_header("Rules from 100,000 rows × 30", "Miner", "Seconds", "× fuzzytx")
    table = generators.generate_numeric_table(100_000, 30)
    noise = np.random.default_rng(1).normal(size=len(table))
    table["y"] = 2 * (table["x0"] > 0.7) + 3 * ((table["x4"] < 0.3) & (table["x9"] > 0.6)) + noise
    seconds = measure_seconds(functools.partial(fuzzytx.rules, table, "y"))
    print_row("fuzzytx", seconds, 1)
    for label, peer in {
        "pysubgroup, beam search": mine_with_pysubgroup,
        "mlxtend, FP-growth": mine_with_mlxtend,
    }.items():
        # A forked child can be killed at the timeout, and has no imports or data transfer to be timed.
        process = multiprocessing.get_context("fork").Process(target=peer, args=(table,), daemon=True)
        process.start()
        peer_seconds = time_call(process.join, _TIMEOUT_SECONDS).wall_seconds
        if process.is_alive():
            process.kill()
            print_row(label, f"over {_TIMEOUT_SECONDS}", f"over {peer_seconds / seconds:.0f}")
        elif process.exitcode:
            raise SystemExit(f"{label} exited with status {process.exitcode}.")
        else:
            print_row(label, peer_seconds, peer_seconds / seconds)


def _encode_indicators(x: pd.DataFrame) -> pd.DataFrame:
    """Return `x` with dates as numbers, and the most frequent categories of each text column as indicators."""
    x = x.copy()
    for name, column in x.select_dtypes(exclude=["number", "bool"]).items():
        if column.dtype.kind == "M":
            x[name] = column.astype("int64")
        else:
            x[name] = column.where(column.isin(column.value_counts().index[:_MAX_INDICATORS_PER_COLUMN]))
    return pd.get_dummies(x).astype(float)


def _score_rules_and_tree(task: Task, table: pd.DataFrame) -> tuple[float, float]:
    """Return the test accuracy or R² of the rules, and of a tree with one leaf more than there are rules."""
    target = table.columns[-1]
    train, test = split_train_test(table)
    model = fuzzytx.rules(train, target).model
    assert isinstance(model, RulesModel)
    predictions = model.predict(test.drop(columns=target))["prediction"]
    if task == "classify":
        score = (predictions == test[target]).mean()
    else:
        score = metrics.r2(test[target].to_numpy(float), predictions.to_numpy())
    x_train, x_test = split_train_test(_encode_indicators(table.drop(columns=target)))
    tree_class = DecisionTreeClassifier if task == "classify" else DecisionTreeRegressor
    tree = tree_class(max_leaf_nodes=max(2, len(model.rules) + 1), random_state=0).fit(x_train, train[target])
    return float(score), float(tree.score(x_test, test[target]))


def compare_accuracy() -> None:
    print_header("Accuracy or R² on held-out rows", "Table", "Rules", "Tree")
    scores_by_task: dict[Task, list[tuple[float, float]]] = {task: [] for task in TASKS}
    for name, table in iter_business_tables():
        task = get_task(table)
        scores = _score_rules_and_tree(task, table)
        scores_by_task[task].append(scores)
        print_row(name, *scores)
    for task, rows in scores_by_task.items():
        label = f"Mean of {len(rows)} {'classification' if task == 'classify' else 'regression'} tables"
        print_row(label, *(f"{mean:.4f}" for mean in np.mean(rows, axis=0)))


def compare_baskets() -> None:
    """mlxtend receives the indicator matrix, and the highest support that retains all the rules of fuzzytx."""
    print_header(
        "A million order lines of 5,000 products",
        "Seconds",
        "mlxtend's",
        "Speedup",
        "Peak, MB",
        "Rules",
        "Shared with mlxtend",
        "mlxtend's rules",
        "Largest relative difference",
    )
    lines = generators.generate_order_lines(1_000_000, 5000)
    mine_rules = functools.partial(fuzzytx.rules, lines, basket="order", item="product", top=1000)
    seconds = measure_seconds(mine_rules)
    peak_megabytes = measure_peak_megabytes(mine_rules)
    rules = mine_rules().table

    product_codes, products = pd.factorize(lines["product"])
    is_in_order = np.zeros((lines["order"].max() + 1, len(products)), bool)
    is_in_order[lines["order"], product_codes] = True
    indicators = pd.DataFrame(is_in_order, columns=products, copy=False)
    min_support = 0.99 * rules["support"].min()
    peer_rules, peer_seconds, _ = time_call(
        lambda: association_rules(fpgrowth(indicators, min_support, use_colnames=True, max_len=4), min_threshold=0)
    )
    for column, peer_column in [("if_items", "antecedents"), ("then_item", "consequents")]:
        peer_rules[column] = peer_rules[peer_column].map(lambda items: " + ".join(sorted(items)))
    shared_rules = rules.merge(peer_rules, on=["if_items", "then_item"], suffixes=("", "_peer"))
    max_difference = max(
        (shared_rules[metric] / shared_rules[f"{metric}_peer"] - 1).abs().max()
        for metric in ("support", "confidence", "lift")
    )
    print_row(
        seconds,
        peer_seconds,
        peer_seconds / seconds,
        peak_megabytes,
        len(rules),
        len(shared_rules),
        len(peer_rules),
        float(max_difference),
    )


if __name__ == "__main__":
    run_benchmarks(compare_speed, compare_accuracy, compare_baskets)
