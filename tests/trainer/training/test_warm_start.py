import shutil

import pytest

from tests.trainer.finetune.test_finetune import tune
from topicserve_core.errors import NotReady
from topicserve_core.io.arrays import read_arrays, write_arrays
from topicserve_core.store.store import Draft


def test_a_weight_that_the_checkpoint_lacks_is_an_error(store, tmp_path):
    manifest = store.manifest("plain")
    folder = shutil.copytree(store.checkpoint(manifest).path, tmp_path / "renamed")
    weights = read_arrays(store.checkpoint(manifest).path / "weights.safetensors")
    weights["renamed"] = weights.pop("topic_words")
    write_arrays(folder / "weights.safetensors", weights)
    draft = Draft(manifest.info(), store.bundle(manifest).path, folder, store.documents(manifest))
    store.publish("plain", draft)
    with pytest.raises(NotReady, match="no weight topic_words"):
        tune(store, model="plain@2", add_keywords=[("1", ["hockey"])])
