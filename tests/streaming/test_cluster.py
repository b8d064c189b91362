import contextlib
import importlib
import os
import pickle
import socket
import types

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

import fuzzytx
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.streaming import cluster, sampling, shard_refit


@pytest.fixture(scope="module")
def scheduler():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as local_cluster:
        yield local_cluster.scheduler_address


@pytest.fixture
def dataset_directory(tmp_path):
    rng = np.random.default_rng(0)
    for day in range(12):
        table = pd.DataFrame({"a": rng.random(6000), "kind": rng.choice(["p", "q"], 6000)})
        table["y"] = np.sin(5 * table["a"]) * (table["kind"] == "p") + rng.normal(0, 0.1, 6000)
        fuzzytx.write_table(table, tmp_path / f"day{day}.{'csv' if day % 2 else 'parquet'}")
    return tmp_path


@pytest.mark.parametrize(("method", "fatal_task_number"), [("exact", 8), ("boosted", 3)])
def test_cluster_fit_equals_local_fit_after_worker_is_killed(
    scheduler, dataset_directory, monkeypatch, method, fatal_task_number
):
    monkeypatch.setattr(sampling, "MAX_SAMPLE_CELLS", 15_000)
    monkeypatch.setattr(shard_refit, "SHARD_CELLS", 12_000)
    marker = dataset_directory / "_killed"

    class KillWorkerPlugin(WorkerPlugin):
        task_count = 0

        def transition(self, key, start, finish, **_):
            self.task_count += finish == "executing"
            if self.task_count == fatal_task_number and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), 9)

    local = fuzzytx.mfad(dataset_directory, "y", inputs=["a", "kind"], method=method)
    with Client(scheduler) as client:
        client.register_plugin(KillWorkerPlugin(), name="kill_worker")
        remote = fuzzytx.mfad(dataset_directory, "y", inputs=["a", "kind"], method=method, scheduler=scheduler)
        client.wait_for_workers(2, timeout=60)
        client.unregister_worker_plugin("kill_worker")
    assert marker.exists()
    assert remote.summary == local.summary
    pd.testing.assert_frame_equal(remote.components(), local.components(), check_exact=True)


def test_boosted_fit_transfers_no_rows(dataset_directory, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SAMPLE_CELLS", 15_000)
    payload_sizes = []

    def stream_outputs(function, items):
        for item in items:
            output = function(item)
            payload_sizes.append(len(pickle.dumps((function, item, output))))
            yield output

    workers = types.SimpleNamespace(stream=stream_outputs, run_on_all_workers=lambda function: function())
    monkeypatch.setattr(
        importlib.import_module("fuzzytx.api.mfad"),
        "connect_to_cluster",
        lambda _address: contextlib.nullcontext(workers),
    )
    fuzzytx.mfad(dataset_directory, "y", method="boosted", scheduler="anywhere")
    assert 0 < sum(payload_sizes) < 72_000 * 3 * 8 / 5


def test_cluster_subsets_and_local_forecasts_equal_local_results(scheduler, dataset_directory, sample_directory):
    keywords = {"inputs": ["a", "kind"], "method": "subsets", "subsets": 3}
    assert (
        fuzzytx.mfad(dataset_directory, "y", scheduler=scheduler, **keywords).summary
        == fuzzytx.mfad(dataset_directory, "y", **keywords).summary
    )
    table = fuzzytx.read_table(sample_directory / "tourism.csv")
    for method in ("auto", "trend"):
        local = fuzzytx.forecast(table, "visits", 4, by="series", method=method)
        remote = fuzzytx.forecast(table, "visits", 4, by="series", method=method, scheduler=scheduler)
        pd.testing.assert_frame_equal(remote.table, local.table, rtol=1e-9)


def test_cluster_global_forecast_equals_local_result(scheduler, sample_directory):
    table = fuzzytx.read_table(sample_directory / "shops.csv")
    local = fuzzytx.forecast(table, "units", 14, by="shop", holidays="US")
    remote = fuzzytx.forecast(table, "units", 14, by="shop", holidays="US", scheduler=scheduler)
    assert len(local.tables["effects"])
    pd.testing.assert_frame_equal(remote.table, local.table, rtol=1e-9)


@pytest.mark.parametrize("lost_component", ["worker", "scheduler"])
def test_lost_cluster_component_is_named_in_error(lost_component, monkeypatch):
    monkeypatch.setattr(cluster, "_WORKER_TIMEOUT_SECONDS", 1)
    local_cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )
    with (
        local_cluster,
        cluster.connect_to_cluster(local_cluster.scheduler_address) as workers,
        pytest.raises(FuzzytxError, match=lost_component),
    ):
        for _ in workers.stream(abs, range(100)):
            if lost_component == "worker":
                local_cluster.scale(0)
            else:
                local_cluster.close()


def test_python_version_mismatch_is_rejected(scheduler, monkeypatch):
    monkeypatch.setattr(cluster, "sys", types.SimpleNamespace(version_info=(3, 99)))
    with (
        pytest.raises(FuzzytxError, match=r"start every worker on Python 3\.99"),
        cluster.connect_to_cluster(scheduler),
    ):
        pass


def test_unreachable_scheduler_raises_clear_error(dataset_directory):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        with pytest.raises(FuzzytxError, match="cannot connect to a Dask scheduler"):
            fuzzytx.mfad(dataset_directory, "y", scheduler=f"tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}")


def test_worker_notices_equal_local_notices(scheduler, tmp_path, caplog):
    rng = np.random.default_rng(0)
    for day in range(3):
        table = pd.DataFrame({"a": rng.random(200).astype(str), "y": rng.random(200)})
        table.loc[day, "a"] = "unknown"
        table.to_csv(tmp_path / f"{day}.csv", index=False)
    fuzzytx.mfad(tmp_path, "y", inputs="a")
    local_notices = caplog.messages
    caplog.clear()
    fuzzytx.mfad(tmp_path, "y", inputs="a", scheduler=scheduler)
    assert sum("'unknown'" in notice for notice in local_notices) == 3
    assert [record.getMessage() for record in caplog.records if record.name == "fuzzytx"] == local_notices
