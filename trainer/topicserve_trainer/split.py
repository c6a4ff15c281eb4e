"""Decides which documents are held out from training."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence

from topicserve_core.corpus import Document

# A label with fewer documents needs all of them for training.
_LEAST_PER_LABEL = 8


def text_digest(text: str) -> bytes:
    """The same for texts that differ only in spacing."""
    return hashlib.blake2b(" ".join(text.split()).encode(), digest_size=8).digest()


def held_out_share(document_count: int) -> float:
    """Enough to stop on and to calibrate with, and no more: 15% of a small corpus, then less."""
    if document_count < 40:
        return 0.0
    return min(0.15, max(0.04, 300 / document_count), 10_000 / document_count)


def choose_held_out(
    documents: Sequence[Document], share: float, decided: Mapping[bytes, bool]
) -> list[bool]:
    """It goes by the text, so copies of a text fall on one side. `decided` texts stay put."""
    digests = [text_digest(document.text) for document in documents]
    sizes = Counter(label for document in documents for label in document.labels)
    rare = {label for label, size in sizes.items() if size < _LEAST_PER_LABEL}
    needed = {h for h, d in zip(digests, documents, strict=True) if not rare.isdisjoint(d.labels)}
    # Where few documents have labels, more of those are held out, to have enough to calibrate on.
    labelled = {digest for digest, d in zip(digests, documents, strict=True) if d.labels}
    of_labelled = share and max(share, min(0.1, 100 / max(len(labelled), 1)))

    def is_drawn(digest: bytes) -> bool:
        return int.from_bytes(digest) < (of_labelled if digest in labelled else share) * 2**64

    chosen = [decided.get(digest, digest not in needed and is_drawn(digest)) for digest in digests]
    return [False] * len(chosen) if all(chosen) and not decided else chosen
