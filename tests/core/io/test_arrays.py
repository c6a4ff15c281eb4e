from contextlib import closing

import numpy as np
import safetensors.numpy

from topicserve_core.io.arrays import Spill, read_arrays, write_arrays


def test_the_safetensors_library_reads_what_is_written(tmp_path):
    rows = np.arange(12, dtype=np.float32).reshape(4, 3)
    arrays = {
        "flags": np.array([True, False, True]),
        "scalar": np.array(7),
        "empty": np.zeros((0, 2), np.int16),
        "transposed": rows.T,
    }
    with closing(Spill(tmp_path, np.float32, (3,))) as spill:
        spill.append(rows[:3])
        np.testing.assert_array_equal(spill.read(1, 2), rows[1:2])
        spill.append(rows[3:].astype(float))
        write_arrays(tmp_path / "file", {**arrays, "spilled": spill})

    [path] = tmp_path.iterdir()
    for read in (safetensors.numpy.load_file(path), read_arrays(path)):
        assert read.keys() == {*arrays, "spilled"}
        for name, array in (arrays | {"spilled": rows}).items():
            np.testing.assert_array_equal(read[name], array, strict=True)
            assert read[name].flags.aligned
