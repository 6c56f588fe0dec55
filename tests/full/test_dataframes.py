"""pandas, PyArrow and Dask on `bitdew://`, found through the entry point."""

import fsspec
import pytest

from support.loopback import loopback  # noqa: F401

pytestmark = pytest.mark.full


def test_frames_are_written_and_read_by_threads_and_processes(loopback, cluster, monkeypatch):  # noqa: F811
    import dask.dataframe as dd
    import pandas as pd
    import pyarrow as pa
    import pyarrow.dataset as ds

    cluster.serve(slots=0)
    monkeypatch.setenv("BITDEW_HOME", str(cluster.submitter("ada")))
    frame = pd.DataFrame({"n": range(200_000), "group": [n % 7 for n in range(200_000)]})
    frame.to_parquet("bitdew://t.parquet")
    frame.to_csv("bitdew://t.csv.gz", index=False)
    frame[:100].to_csv("bitdew://t.csv", index=False)
    frame[100:].to_csv("bitdew://t.csv", index=False, header=False, mode="a")
    assert pd.read_parquet("bitdew://t.parquet").equals(frame)
    assert pd.read_csv("bitdew://t.csv.gz").equals(frame)
    assert pd.read_csv("bitdew://t.csv").equals(frame)
    assert pd.read_csv("bitdew://t.csv@v1").equals(frame[:100])

    fs, hive = fsspec.filesystem("bitdew"), {"format": "parquet", "partitioning": "hive"}
    options = {"format": "parquet", "partitioning": ["group"], "partitioning_flavor": "hive"}
    ds.write_dataset(pa.table(frame), "arrow", filesystem=fs, **options)
    assert len(fs.ls("arrow")) == 7
    found = ds.dataset("arrow", filesystem=fs, **hive).to_table(filter=ds.field("group") == 3)
    assert sorted(found["n"].to_pylist()) == list(range(3, 200_000, 7))

    for scheduler in "threads", "processes":
        how, url = {"scheduler": scheduler, "num_workers": 2}, f"bitdew://{scheduler}"
        parts = dd.read_csv("bitdew://t.csv", blocksize=200_000)
        assert parts.npartitions > 4
        parts.to_parquet(url, compute_kwargs=how)
        assert dd.read_parquet(url).compute(**how).reset_index(drop=True).equals(frame)
