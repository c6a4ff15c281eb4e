"""Marks on the versions that unfinished jobs need.

They are in the store, so that pruning is safe without the job database.
"""

import hashlib

from topicserve_core.store.objects import Objects

HOLDS = "jobs/holds"


def holder(job_id: str) -> str:
    return hashlib.sha256(job_id.encode()).hexdigest()[:32]


def hold(objects: Objects, name: str, job_id: str, version: int) -> None:
    """Keep this version, and any that the job publishes, until the hold is deleted."""
    objects.create(f"{HOLDS}/{name}/{holder(job_id)}-{version}", b"")


def holds(objects: Objects, name: str) -> dict[str, tuple[str, int]]:
    """From the key of each hold on a model, to its holder and its version."""
    parts = {key: key.rpartition("/")[2].partition("-") for key in objects.keys(f"{HOLDS}/{name}")}
    return {
        key: (who, int(version)) for key, (who, _, version) in parts.items() if version.isdigit()
    }
