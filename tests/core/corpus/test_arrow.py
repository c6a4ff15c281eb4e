"""Parquet's values that Python or JSON has no type for."""

import json
import subprocess
import sys

import pyarrow as pa
from pyarrow import parquet

WITHOUT_PANDAS = """
import sys
from pathlib import Path

class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, NoPandas())
from pyarrow import parquet
from topicserve_core.corpus import ReadOptions
from topicserve_core.corpus.objects import read_data
from topicserve_core.corpus.reader import read_entries
from topicserve_trainer.zero_shot.rows import write_rows

path = Path(sys.argv[1])
entries = list(read_entries(path))
assert [e.document for e in entries] == list(read_data(parquet.read_table(path), ReadOptions()))
write_rows((entry.row | {"id": entry.document.id} for entry in entries), Path("-"))
"""


def test_rows_are_written_as_json_without_pandas(tmp_path):
    moment, nan = pa.timestamp("ns"), float("nan")
    columns = {
        "id": pa.array([1, 10**9], moment),
        "text": ["a", "b"],
        "far": pa.array([3_000_000, 0], pa.date32()),
        "farther": pa.array([2**62, None], pa.timestamp("us")),
        "zoned": pa.array([1, None], pa.timestamp("ns", "UTC")),
        "time": pa.array([1, None], pa.time64("ns")),
        "took": pa.array([1, None], pa.duration("ns")),
        "events": pa.array([[{"at": 1}, None], None], pa.list_(pa.struct({"at": moment}))),
        "score": [nan, 0.5],
        "scores": pa.array([[("a", float("inf"))], []], pa.map_(pa.string(), pa.float64())),
    }
    parquet.write_table(pa.table(columns), path := tmp_path / "c.parquet")
    command = [sys.executable, "-c", WITHOUT_PANDAS, path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, second = map(json.loads, done.stdout.splitlines())
    assert str(2**62) in first.pop("farther")
    assert first == {
        "id": "1970-01-01T00:00:00.000000001",
        "text": "a",
        "far": "10183-09-21",
        "zoned": "1970-01-01T00:00:00.000000001Z",
        "time": "00:00:00.000000001",
        "took": "1",
        "events": [{"at": "1970-01-01T00:00:00.000000001"}, None],
        "score": None,
        "scores": [["a", None]],
    }
    assert (second["id"], second["far"]) == ("1970-01-01T00:00:01", "1970-01-01")
    assert second["score"] == 0.5
