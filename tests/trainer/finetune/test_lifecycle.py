"""Any series of fine-tunes, retrains, promotions, rollbacks, prunes and deletions, against a record
of what each version should hold. Hypothesis draws the series, and always the same ones.
"""

import gzip
import re
import shutil
import tempfile
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

from topicserve_core.authors.names import author_id
from topicserve_core.corpus import Document
from topicserve_core.edits.schema import Edits
from topicserve_core.engine import Engine
from topicserve_core.errors import NotReady
from topicserve_core.store.prune import delete, prune
from topicserve_core.store.store import Store
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.finetune.finetune import fine_tune
from topicserve_trainer.train import train

WORDS = {"Fruit": "apple pear plum", "Tool": "hammer drill wrench", "Bird": "robin finch heron"}
LABELS = list(WORDS)
# Each document has a word and an author of its own, to search the store for.
TRACE = re.compile(rb"(?:secret|writer)\d+x")
SETTINGS = TrainSettings(epochs=30)


def document(number, label):
    text = f"{WORDS[LABELS[number % 3]]} secret{number}x"
    return Document(f"d{number}", text, (label,), (f"writer{number}x",))


CORPUS = [document(number, LABELS[number % 3]) for number in range(9)]


@dataclass(frozen=True)
class Version:
    documents: dict
    # The fine-tunes that it has, and what they corrected and removed.
    edits: frozenset = frozenset()
    corrected: frozenset = frozenset()
    removed: frozenset = frozenset()

    def traces(self):
        texts = (f"{d.text} {' '.join(d.authors)}".encode() for d in self.documents.values())
        return {trace for text in texts for trace in TRACE.findall(text)}


class Lifecycle(RuleBasedStateMachine):
    def __init__(self, first):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir=first.parent))
        self.store = Store(shutil.copytree(first, self.folder / "store"))
        self.next_document = len(CORPUS)
        self.start_record()

    def start_record(self):
        self.versions = {1: Version({d.id: d for d in CORPUS})}
        self.live, self.candidate, self.earlier, self.last = 1, None, [], 1
        self.topic_ids = {t.name: t.id for t in self.store.manifest("m").topics}

    def teardown(self):
        shutil.rmtree(self.folder)

    def go_live(self, number):
        self.earlier += [self.live] if number != self.live else []
        self.live, self.candidate = number, None if self.candidate == number else self.candidate

    def record(self, version, number, live):
        assert number == self.last + 1
        self.last, self.versions[number] = number, version
        if live:
            self.go_live(number)
        else:
            self.candidate = number

    def tune(self, version, candidate, documents=(), **edits):
        job = uuid.uuid4().hex
        options = {"job_id": job, "candidate_only": candidate, "device": "cpu"}
        result = fine_tune(self.store, "m", Edits(**edits), documents, **options)
        assert result.live != candidate
        self.record(replace(version, edits=version.edits | {job}), result.version, result.live)

    def forget(self, numbers):
        self.versions = {n: version for n, version in self.versions.items() if n not in numbers}
        self.candidate = None if self.candidate in numbers else self.candidate

    @rule(
        data=st.data(), is_new=st.booleans(), label=st.sampled_from(LABELS), candidate=st.booleans()
    )
    def correct(self, data, is_new, label, candidate):
        base = self.versions[self.live]
        if is_new:
            sent = document(self.next_document, label)
            self.next_document += 1
        else:
            old = base.documents[data.draw(st.sampled_from(sorted(base.documents)))]
            sent = replace(old, labels=(label,))
        documents, corrected = base.documents | {sent.id: sent}, base.corrected | {sent.id}
        self.tune(replace(base, documents=documents, corrected=corrected), candidate, [sent])

    @precondition(lambda self: len(self.versions[self.live].documents) > 5)
    @rule(data=st.data(), only_author=st.booleans())
    def remove(self, data, only_author):
        base = self.versions[self.live]
        gone = base.documents[data.draw(st.sampled_from(sorted(base.documents)))]
        documents = {id: d for id, d in base.documents.items() if d != gone}
        edits = {"remove_documents": [gone.id]}
        if only_author and gone.authors:
            documents[gone.id] = replace(gone, authors=())
            edits = {"remove_authors": [author_id(gone.authors[0])]}
        version = replace(base, documents=documents, removed=base.removed | {str(edits)})
        self.tune(version, False, **edits)

    @rule(promote=st.booleans())
    def retrain(self, promote):
        corpus = [replace(d, text=f"{d.text} ") for d in CORPUS]
        trained = train(corpus, "m", self.store, SETTINGS, promote=promote, device="cpu")
        self.record(self.versions[self.live], trained.manifest.version, promote)

    @precondition(lambda self: self.candidate)
    @rule()
    def promote_candidate(self):
        if self.versions[self.live].edits <= self.versions[self.candidate].edits:
            assert not self.store.promote(self.store.promotable("m"), lossless=True).dropped
            self.go_live(self.candidate)
        else:
            with pytest.raises(NotReady):
                self.store.promotable("m")

    @rule(data=st.data())
    def promote_by_number(self, data):
        number = data.draw(st.sampled_from(sorted(self.versions)))
        drops = not self.versions[self.live].edits <= self.versions[number].edits
        assert bool(self.store.promote(self.store.promotable(f"m@{number}")).dropped) == drops
        self.go_live(number)

    @rule()
    def rollback(self):
        usable = [i for i, n in enumerate(self.earlier) if n in self.versions and n != self.live]
        if not usable:
            with pytest.raises(NotReady):
                self.store.rollback("m")
            return
        self.store.rollback("m")
        self.live, self.earlier = self.earlier[usable[-1]], self.earlier[: usable[-1]]

    @rule(keep=st.integers(1, 2))
    def prune(self, keep):
        live, candidate = self.versions[self.live], self.versions.get(self.candidate)
        deleted = prune(self.store, "m", keep=keep).versions
        assert self.live not in deleted
        if candidate and live.removed <= candidate.removed:
            assert self.candidate not in deleted
        self.forget(deleted)
        assert len(self.versions.keys() - {self.live, self.candidate}) <= keep
        if keep == 1:
            assert all(live.removed <= version.removed for version in self.versions.values())

    @rule(data=st.data())
    def delete_version(self, data):
        if (number := data.draw(st.sampled_from(sorted(self.versions)))) == self.live:
            with pytest.raises(NotReady, match="is live"):
                delete(self.store, f"m@{number}")
        else:
            self.forget(delete(self.store, f"m@{number}").versions)
            assert number not in self.versions

    @precondition(lambda self: self.last > 3)
    @rule()
    def delete_model_and_train_again(self):
        assert delete(self.store, "m").versions == sorted(self.versions)
        assert not self.traces() and not self.store.models()
        train(CORPUS, "m", self.store, SETTINGS, device="cpu")
        self.start_record()

    def traces(self):
        files = [path for path in self.folder.rglob("*") if path.is_file()]
        contents = (
            gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes() for f in files
        )
        return {trace for content in contents for trace in TRACE.findall(content)}

    @invariant()
    def stored_served_and_gone(self):
        aliases = self.store.aliases("m")
        assert (aliases.live, aliases.candidate) == (self.live, self.candidate)
        assert self.store.versions("m") == sorted(self.versions)
        for number, version in self.versions.items():
            manifest = self.store.manifest(f"m@{number}")
            assert {t.name: t.id for t in manifest.topics} == self.topic_ids
            stored, expected = self.store.documents(manifest), version.documents.values()
            assert sorted((d.id, d.text.strip(), d.labels, d.authors) for d in stored) == sorted(
                (d.id, d.text, d.labels, d.authors) for d in expected
            )
        live, engine = self.versions[self.live], Engine.open(self.store, "m")
        corrected = [d for d in live.documents.values() if d.id in live.corrected]
        results = engine.infer([d.text for d in corrected])
        assert [(result.label,) for result in results] == [d.labels for d in corrected]
        assert engine.info.author_count == sum(bool(d.authors) for d in live.documents.values())
        assert self.traces() == set().union(*map(Version.traces, self.versions.values()))


def test_what_is_stored_served_and_gone_follows_the_record(tmp_path):
    train(CORPUS, "m", Store(tmp_path / "first", create=True), SETTINGS, device="cpu")
    options = settings(
        max_examples=15,
        stateful_step_count=20,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run(lambda: Lifecycle(tmp_path / "first"), settings=options)
