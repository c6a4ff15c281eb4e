"""Versions share the files that did not change."""

import random
from dataclasses import replace

import pytest

from tests.core.store.made_up import DOCUMENTS, REMOVAL, SECRET, holding
from topicserve_core.errors import NotReady
from topicserve_core.store.prune import prune

WEIGHTS = random.Random(0).randbytes(9_000_000)


def corrected(content, seed):
    """With 200 rows changed, and two inserted."""
    content, rng = bytearray(content), random.Random(seed)
    for replaced in [256] * 200 + [0] * 2:
        start = rng.randrange(len(content))
        content[start : start + replaced] = rng.randbytes(256)
    return bytes(content)


def test_corrections_share_storage_and_outlive_their_base(anywhere):
    files = {"weights": WEIGHTS, "same": WEIGHTS[:50_000], "small": b"0"}
    anywhere.add(files=files)
    first = anywhere.size()
    for parent in range(1, 4):
        files["weights"] = corrected(files["weights"], parent)
        newest = anywhere.add(parent, "1 correction", files=files)
    assert anywhere.size() - first < 0.05 * first
    assert prune(anywhere.store, "news", keep=1).versions == [1, 2, 3]
    assert anywhere.read(newest) == files
    if anywhere.store.objects.root:
        held = anywhere.store.bundle(newest)
        assert (held.path / "same").resolve().is_relative_to(anywhere.store.objects.root)


@pytest.mark.parametrize(
    "erasure",
    [
        {"changes": "1 removal", **REMOVAL},
        {"changes": "1 correction", "documents": [replace(d, authors=()) for d in DOCUMENTS]},
        {"changes": ""},
    ],
    ids=["a removal", "a replaced author", "a retrain"],
)
def test_no_version_depends_on_a_file_with_what_it_erased(site, erasure):
    weights = WEIGHTS[:100_000]
    site.add(files={"one": weights + SECRET.encode(), "two": weights + SECRET.encode()})
    site.add(1, "1 correction", files={"one": weights + SECRET.encode(), "two": weights})
    newest = site.add(2, files={"one": weights, "two": weights}, **erasure)
    prune(site.store, "news", keep=1)
    assert holding(site.store.objects.root / "models") == []
    assert site.read(newest) == {"one": weights, "two": weights}


def test_damage_to_a_delta_or_its_base_is_found_and_not_inherited(site):
    site.add(files={"weights": WEIGHTS})
    files = {"weights": corrected(WEIGHTS, 0)}
    second = site.add(1, "1 correction", files=files)
    source = second.bundle.source("weights")
    for path in (site.store.objects.root / key for key in (source.delta, source.key)):
        whole = path.read_bytes()
        for damaged in (whole[:-99], whole[:9] + bytes(999) + whole[1008:], None):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(NotReady, match="news@2 is damaged: weights"):
                site.store.bundle(second)
            assert site.read(site.add(2, "1 correction", files=files)) == files
        path.write_bytes(whole)
