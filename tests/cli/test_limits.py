"""Oversized inputs are rejected before they exhaust memory or CPU time."""

import resource

import numpy as np
import pandas as pd
import pytest

MEMORY_LIMIT_BYTES = 2 << 30
CPU_LIMIT_SECONDS = 60


def limit_resources():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_LIMIT_SECONDS, CPU_LIMIT_SECONDS))


def make_csv(header, rows):
    return "\n".join([header, *rows, ""]).encode()


OVERSIZED_INPUT_FACTORIES = {
    "inspect -": lambda: make_csv(",".join(f"c{k}" for k in range(20_001)), [",".join("1" * 20_001)] * 2),
    "dependency - --target y --inputs k": lambda: make_csv("k,y", (f"k{k},{k % 7}" for k in range(200_001))),
    "classify - --target y": lambda: make_csv("x,y", (f"{k % 7},c{k % 201}" for k in range(2010))),
    "dependency - --target c0 --method grid --nodes 2": lambda: make_csv(
        ",".join(f"c{k}" for k in range(18)), (",".join(str((j * k) % 23 / 7) for j in range(1, 19)) for k in range(50))
    ),
    "forecast - --target y --by k --horizon 100000": lambda: make_csv("k,y", (f"k{k % 1001},{k}" for k in range(3003))),
    "forecast - --target y --time t --horizon 1": lambda: make_csv(
        "t,y", (f"{k},1" for k in [*range(30), *range(10**9, 10**9 + 9)])
    ),
    "dependency - --target y --method grid --nodes 4472": lambda: make_csv(
        "a,b,y", (f"{k % 7},{k % 11},{k}" for k in range(99))
    ),
    "seasonal - --target y --period 100001": lambda: make_csv("y", "123456789"),
}


@pytest.mark.parametrize("arguments", OVERSIZED_INPUT_FACTORIES)
def test_oversized_input_is_rejected_within_resource_limits(cli, arguments):
    stdin = OVERSIZED_INPUT_FACTORIES[arguments]()
    _, stderr = cli(*arguments.split(), "--jobs=2", input=stdin, status=1, preexec_fn=limit_resources)
    assert "the limit is" in stderr


def test_wide_table_is_fitted_within_resource_limits(cli):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 15_000)).round(3)).add_prefix("x")
    stdin = table.assign(y=table["x0"]).to_csv(index=False).encode()
    stdout, _ = cli("dependency", "-", "--target=y", "--jobs=1", input=stdin, preexec_fn=limit_resources)
    assert stdout.splitlines()[1].startswith("x0,")


def test_outlying_timestamp_is_rejected_with_line_number_before_resampling(cli):
    rows = [f"{time},1" for time in pd.date_range("2024-01-01", periods=5000, freq="min")]
    stdin = b"Orders\n\n" + make_csv("t,y", [*rows[:70], "1970-01-01 00:00:00,1", *rows[70:]])
    arguments = ["--target=y", "--step=1min", "--aggregate=sum", "--horizon=1"]
    _, stderr = cli("forecast", "-", *arguments, input=stdin, status=1, preexec_fn=limit_resources)
    assert "line 74: the time 1970-01-01" in stderr
