"""A model's last version number and next topic id, which outlast any one manifest.

They are the names of empty files, so they cannot be truncated.
"""

import re
from typing import NamedTuple

from topicserve_core.manifest import MAX_TOPICS
from topicserve_core.store.lineage import ReadVersion
from topicserve_core.store.objects import Objects

_COUNTERS = re.compile(r".*/([0-9]+)-([0-9]+)")


class Counters(NamedTuple):
    version: int = 0
    next_topic_id: int = 1

    def key(self, name: str) -> str:
        return f"models/{name}/counters/{self.version}-{self.next_topic_id}"


def read_counters(objects: Objects, name: str, read: ReadVersion) -> Counters:
    matches = map(_COUNTERS.fullmatch, objects.keys(f"models/{name}/counters"))
    known = max((Counters(int(m[1]), int(m[2])) for m in matches if m), default=Counters())
    # Format 1 has no such files, and a publisher may have died before it wrote one.
    newer = [v for v in objects.numbers(f"models/{name}/versions") if v > known.version]
    if readable := next(filter(None, map(read, reversed(newer))), None):
        known = Counters(readable.version, readable.next_topic_id)
    last = max([known.version, *newer])
    # Skip every id that a damaged manifest could have given.
    return Counters(last, known.next_topic_id + (last - known.version) * MAX_TOPICS)
