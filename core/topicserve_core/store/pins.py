"""Pins keep the versions that unfinished jobs need from being deleted.

They are in the store, so that pruning is safe without the job database.
"""

import hashlib
from collections.abc import Iterable

from topicserve_core.store.objects import Objects

PINS = "jobs/holds"


def pin_owner(job_id: str) -> str:
    return hashlib.sha256(job_id.encode()).hexdigest()[:32]


def pin(objects: Objects, name: str, job_id: str, version: int) -> None:
    """Keep this version, and any that the job publishes, until the pin is deleted."""
    objects.create(f"{PINS}/{name}/{pin_owner(job_id)}-{version}", b"")


def pins(objects: Objects, name: str) -> dict[str, tuple[str, int]]:
    """From the key of each pin on a model, to its owner and its version."""
    parts = {key: key.rpartition("/")[2].partition("-") for key in objects.keys(f"{PINS}/{name}")}
    return {
        key: (who, int(version)) for key, (who, _, version) in parts.items() if version.isdigit()
    }


def pin_keys(objects: Objects, name: str, job_ids: Iterable[str]) -> set[str]:
    owners = set(map(pin_owner, job_ids))
    return {key for key, (owner, _) in pins(objects, name).items() if owner in owners}
