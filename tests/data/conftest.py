import pytest


@pytest.fixture(params=["pandas", "dask", "parquet", "folder", "csv"])
def store(request, tmp_path_factory):
    """Put a frame in each kind of container."""

    def save(frame):
        folder, step = tmp_path_factory.mktemp("table"), len(frame) // 12 + 1
        if request.param == "dask":
            dd = pytest.importorskip("dask.dataframe")
            return dd.from_pandas(frame.reset_index(drop=True), npartitions=5)
        if request.param == "parquet":
            frame.to_parquet(folder / "t.parquet", row_group_size=step)
            return folder / "t.parquet"
        if request.param == "folder":
            for i, start in enumerate(range(0, len(frame), step)):
                frame[start : start + step].to_parquet(folder / f"part.{i}.parquet")
            (folder / "_SUCCESS").touch()
            return str(folder)
        if request.param == "csv":
            frame.to_csv(folder / "t.csv", index=False)
            return folder / "t.csv"
        return frame

    return save
