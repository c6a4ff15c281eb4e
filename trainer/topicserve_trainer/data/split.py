"""Decides which documents a model is scored on. It goes by a hash of the text, never by an answer.

Every labelled document is trained on. Some are also in a *fold*, and are scored by a second model
that was trained without that fold. A few unlabelled documents are *held out* from all training.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable

from topicserve_core.intervals import MIN_SCORED

# Each fold costs a training, so there are only as many as it takes to score this many.
ENOUGH_SCORED = 300
_MAX_FOLDS = 5


def choose_held_out(unlabelled: Collection[bytes], document_count: int) -> set[bytes]:
    """Of these digests: 15% in a small corpus, falling to 4%, and to 10,000 at most."""
    if document_count < 40:
        return set()
    share = min(0.15, max(0.04, 300 / document_count), 10_000 / document_count)
    return {digest for digest in unlabelled if _position(digest) < share}


def assign_folds(labelled: Collection[bytes], already_scored: int = 0) -> dict[bytes, int]:
    """The fold of each of these digests that is in one."""
    if not (count := len(labelled)) or count + already_scored < MIN_SCORED:
        return {}
    share = min(1 / _MAX_FOLDS, max(100 / count, 0.1), max(1_000 / count, 0.04), 10_000 / count)
    folds = math.ceil((ENOUGH_SCORED - already_scored) / (share * count))
    assigned = {digest: int(_position(digest) / share) for digest in labelled}
    return {digest: fold for digest, fold in assigned.items() if fold < folds}


def _position(digest: bytes) -> float:
    return int.from_bytes(digest) / 2**64


def unique(digests: Iterable[bytes]) -> set[bytes]:
    """The digests that occur once. A repeated text is never held out."""
    return {digest for digest, count in Counter(digests).items() if count == 1}
