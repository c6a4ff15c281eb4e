"""Publishes in 50 child processes, and kills each. A script, since pytest is unsafe to fork."""

import os
import pickle
import random
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Store

KILLS = 50


def publish_for_ever(location, draft, ready):
    store = Store(location)  # Only after the fork: obstore's threads would not survive it.
    while True:
        documents = [*draft.documents, StoredDocument("new", os.urandom(8).hex())]
        manifest = store.publish("news", replace(draft, documents=documents))
        store.release(manifest, promote=True)
        os.write(ready, b".")


if __name__ == "__main__":
    draft = pickle.loads(Path(sys.argv[2]).read_bytes())
    moments = random.Random(0)
    for _ in range(KILLS):
        reading, writing = os.pipe()
        start = time.monotonic()
        if not (child := os.fork()):
            os.close(reading)  # If this parent dies, the child's next write then ends it.
            publish_for_ever(sys.argv[1], draft, writing)
        os.close(writing)
        published = os.read(reading, 1)
        # Somewhere in the next publishing, which takes about as long as the first.
        time.sleep(moments.random() * (time.monotonic() - start))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        os.close(reading)
        assert published, "What the last kill left stopped this publisher."
