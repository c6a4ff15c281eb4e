"""Turns a stored version and some edits into the draft of the next version."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from topicserve_core.analysis.vocabulary import UNKNOWN
from topicserve_core.authors.names import author_id
from topicserve_core.corpus import Document, clean_names
from topicserve_core.corpus.document import text_digest
from topicserve_core.edits.apply import EditedTopics, compose_renames, current_label, edit_topics
from topicserve_core.edits.schema import Edits
from topicserve_core.engine import Engine
from topicserve_core.errors import InvalidInput, did_you_mean, near_matches, quoted
from topicserve_core.inference.scoring import TopicScorer
from topicserve_core.io.arrays import Ints
from topicserve_core.manifest import Assessment, Curation, Manifest, ModelInfo, labels_of
from topicserve_core.store.segments import StoredDocument, read_segments
from topicserve_core.store.store import Draft, Store
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data.keywords import keyword_document, stem_words
from topicserve_trainer.evaluation.validation import Validation, engine_logits
from topicserve_trainer.finetune.corrections import amend, correct
from topicserve_trainer.finetune.promotion_gate import compare
from topicserve_trainer.finetune.random_sample import extend_sample
from topicserve_trainer.finetune.tombstones import (
    Tombstones,
    is_made_up,
    with_removed_authors,
    with_removed_documents,
)
from topicserve_trainer.nn.sentences.cache import SentenceCache
from topicserve_trainer.pipeline import Build, build_draft
from topicserve_trainer.progress import Progress
from topicserve_trainer.topics.top_words import name_topics, without_erased_names
from topicserve_trainer.training.guidance import FineTuneTargets
from topicserve_trainer.training.warm_start import Checkpoint, saved_folds

# This many documents, of several labels, are meant to move others too.
_MIN_TO_TEACH = 30
# Fewer corrections than this are patched in, until so many patches are waiting to be trained on.
_MIN_TRAINED, _MAX_PATCHED = 10, 50
# Adding or removing this share of the documents, with no labels, leaves the weights alone.
_SMALL_SHARE = 0.01
_MAX_DISTILLED = 8_000
_LISTED_IDS = 100
REMOVALS = {"remove_documents", "remove_authors"}


class Revision:
    def __init__(
        self,
        store: Store,
        base: Manifest,
        edits: Edits,
        given: Sequence[Document],
        device: torch.device,
    ) -> None:
        self.base, self.edits, self.given = base, edits, given
        self.device = device
        self.settings = TrainSettings(**base.settings)
        self.lifted = [keyword for _, keywords in edits.remove_keywords for keyword in keywords]
        self.edited: EditedTopics = edit_topics(base, edits, given)
        self.bundle, self.checkpoint = store.bundle(base), store.checkpoint(base)
        assert self.checkpoint  # check_edits refuses a version without one.
        self.sentences = None
        if base.input_kind == "word_pieces":
            self.sentences = SentenceCache(self.bundle.path, device).recall(self.checkpoint.path)
        self.engine = Engine(base, self.bundle, sentence_encoder=self.sentences)
        self.stored = stored = store.documents(base)
        self.validation = Validation.read(self.checkpoint.path, stored, self.engine)

        label_changes = compose_renames(base.curation.label_changes, self.edited.label_changes)
        labels = labels_of(self.edited.topics)
        given = [
            replace(
                d, labels=clean_names(current_label(n, labels, label_changes) for n in d.labels)
            )
            for d in given
        ]
        unwanted = set(edits.remove_documents)
        kept = [
            amend(document, self.edited.label_changes, Tombstones(Curation()))
            if self.edited.label_changes
            else document
            for document in stored
            if document.id not in unwanted
        ]
        self.removed_count = len(stored) - len(kept)
        documents, self.fresh = correct(kept, given, set(base.labels))
        self.taught = [row for row in self.fresh if documents[row].labels]
        self.taught_labels = {label for row in self.taught for label in documents[row].labels}

        ids = {*unwanted, *(document.id for document in given)}
        self.named = [document for document in stored if document.id in ids]
        if unknown := unwanted - {document.id for document in self.named}:
            self.named += [d for d in _side_documents(store, base) if d.id in unknown]
        curation = with_removed_documents(base.curation, self.named, documents)
        names = (
            {name for d in (*stored, *given) for name in d.authors}
            if edits.remove_authors
            else set()
        )
        # These quote ids, and so stay out of the manifest.
        self.private_warnings = self._unknown_removals(names)
        known = {document.id for document in stored}
        if renamed := [d for d in given if is_made_up(d.id) and d.id in known]:
            id_of = {text_digest(documents[row].text): documents[row].id for row in self.fresh}
            pairs = ((d.id, id_of[text_digest(d.text)]) for d in renamed)
            if changed := [f"{old} as {new}" for old, new in pairs if old != new]:
                self.private_warnings.append(
                    "Made-up ids name other documents here, so these are stored under new ones: "
                    f"{', '.join(changed[:_LISTED_IDS])}."
                )
        self.warnings: list[str] = []
        if removed := set(edits.remove_authors):
            curation = with_removed_authors(curation, removed, names)
            tombstones = Tombstones(with_removed_authors(Curation(), removed, names))
            documents = [amend(document, {}, tombstones) for document in documents]
        # A label that was removed and is now given again is the corpus's label once more.
        label_changes = {k: v for k, v in label_changes.items() if v or k not in labels}
        self.curation = curation.model_copy(update={"label_changes": label_changes})

        self.labelled_before = {text_digest(d.text) for d in stored if d.labels and not d.held_out}
        self.first_labelled = [
            document
            for row in self.taught
            if (document := documents[row]).fold is None
            and text_digest(document.text) not in self.labelled_before
        ]
        unlabelled = [document for document in stored if not document.labels]
        self.documents: list[StoredDocument]
        self.documents, refusal = extend_sample(
            documents, self.first_labelled, unlabelled, self.engine, self.validation
        )
        keywords = [k for _, added in edits.add_keywords for k in added]
        self.warnings += [*refusal, *self._learn_words(keywords, given)]
        if all(document.held_out for document in self.documents):
            raise InvalidInput("The edits would leave no documents to train on.")

    def draft(self, folder: Path, progress: Progress) -> Draft:
        assert self.checkpoint
        if not self.given and self.edits.kinds() == {"rename_topics"}:  # No answer should change.
            scores = self.base.scores
            info = self.base.info().model_copy(update={"topics": tuple(self.edited.topics)})
            info = self._finish(info, Assessment(before=scores, after=scores))
            return Draft(info, self.bundle.path, self.checkpoint.path, self.documents)

        targets, folds = self._hints(), self._fold_parents()
        parent = Checkpoint.read(
            self.checkpoint.path, self.base.topics, self.engine.analyzer, folds
        )
        build = build_draft(
            self.documents,
            self.edited.topics,
            self.settings,
            folder,
            device=self.device,
            progress=progress,
            parent=parent,
            targets=targets,
            sentences=self.sentences,
        )
        progress("Comparing with the base version", 0.97)
        info = build.draft.info
        topics = without_erased_names(info.topics, self._erased_terms(build))
        patched = self.base.patched_count + len(self.taught) if targets.is_small else 0
        info = info.model_copy(update={"topics": tuple(topics), "patched_count": patched})
        return replace(build.draft, info=self._finish(info, self._assess(build, set(folds))))

    def _unknown_removals(self, names: set[str]) -> list[str]:
        """Asking twice is no error. An author goes by position, to keep the name out of records."""
        stored = {document.id for document in self.named}
        ids = [quoted(id) for id in self.edits.remove_documents if id not in stored]
        known = set(map(author_id, names))
        places = [str(i) for i, id in enumerate(self.edits.remove_authors) if id not in known]
        return [
            f"{len(unknown):,} of {what}: {', '.join(unknown[:_LISTED_IDS])}"
            + (" and more." if len(unknown) > _LISTED_IDS else ".")
            for unknown, what in (
                (ids, "remove_documents matched no stored document"),
                (places, "remove_authors matched no stored author, at positions"),
            )
            if unknown
        ]

    def _learn_words(self, keywords: Sequence[str], given: Sequence[Document]) -> list[str]:
        """Store each keyword that the model could not read as a document, and warn of each.

        Its words then join the vocabulary, in a retrain too, ahead of the texts that will use them.
        """
        analyzer = self.engine.analyzer
        vocabulary, words_of = analyzer.vocabulary, analyzer.tokenizer.words
        unknown = [k for k in clean_names(keywords) if vocabulary.find(words_of(k)) == UNKNOWN]
        if not unknown:
            return []
        stored = {document.id for document in self.documents}
        made = map(keyword_document, unknown)
        self.documents += [document for document in made if document.id not in stored]
        language = self.base.language
        known = [*vocabulary.words, *(word for d in given for word in words_of(d.text))]
        shown = {
            word for topic in self.base.topics for word, _ in (*topic.words, *topic.suggestions)
        }
        stems = set(stem_words(known, language))
        return [
            f"{quoted(word)} is a new word to the model." + did_you_mean(near_matches(word, shown))
            for word in dict.fromkeys(word for keyword in unknown for word in words_of(keyword))
            if stem_words([word], language)[0] not in stems
        ]

    def _finish(self, info: ModelInfo, assessment: Assessment) -> ModelInfo:
        counts = {"documents": len(self.given)}
        counts |= {kind: len(getattr(self.edits, kind)) for kind in sorted(self.edits.kinds())}
        update = {
            "topics": tuple(name_topics(info.topics)),
            "curation": self.curation,
            "assessment": assessment,
            "changes": ", ".join(f"{kind}: {count:,}" for kind, count in counts.items() if count),
        }
        return info.model_copy(update=update)

    def _erased_terms(self, build: Build) -> set[str]:
        """Those of removed or replaced texts that too few documents now hold to be shown."""
        if not self.named:
            return set()
        analyzer, dataset = self.engine.analyzer, build.dataset
        held = analyzer.vocabulary.counts(analyzer.word_ids([d.text for d in self.named])).term_ids
        terms = set(map(analyzer.vocabulary.term, np.unique(held).tolist()))
        return terms.difference(compress(dataset.vocabulary.terms, dataset.public))

    def _winners_before(self, rows: Sequence[int]) -> Ints:
        logits, _ = engine_logits(self.engine, [self.documents[row].text for row in rows])
        ids = np.array([topic.id for topic in self.base.topics])
        return np.asarray(ids[self.engine.scorer(logits)[0].argmax(axis=1)])

    def _fold_parents(self) -> dict[int, int | None]:
        """For each fold, a model of the base version that has learnt none of its labels."""
        assert self.checkpoint
        saved = saved_folds(self.checkpoint.path)
        earlier = {text_digest(d.text): d.fold for d in self.stored if d.fold is not None}
        learnt_in: dict[int, set[int | None]] = {}
        for document in self.documents:
            if document.fold is not None:
                digest, old_folds = (
                    text_digest(document.text),
                    learnt_in.setdefault(document.fold, set()),
                )
                old_folds.update([earlier.get(digest)] if digest in self.labelled_before else [])
        return {
            fold: fold if fold in saved else None
            for fold, old_folds in learnt_in.items()
            if old_folds <= ({fold} & saved)
        }

    def _hints(self) -> FineTuneTargets:
        merged = self._follow_merges()
        texts = {self.documents[row].text for row in self.taught}
        teaches = len(texts) >= _MIN_TO_TEACH and len(self.taught_labels) > 1
        # Labels that are mostly new divide the corpus anew, and the old weights are in the way.
        new_labels = self.taught_labels - {*self.base.labels, *self.edited.label_changes.values()}
        reinitialize = teaches and len(new_labels) > len(self.base.labels)
        is_small = (
            self.edits.kinds() <= {"rename_topics", *REMOVALS}
            and not new_labels
            and len(texts) < _MIN_TRAINED
            and (not texts or self.base.patched_count + len(texts) < _MAX_PATCHED)
            and len(self.given) + self.removed_count
            < max(_MIN_TO_TEACH, _SMALL_SHARE * len(self.stored))
        )
        if is_small or reinitialize:
            return FineTuneTargets(self.fresh, merged, (), self.lifted, reinitialize, is_small)
        # Labels hold their documents in place, and so do S2vNTM's seeds. A merge upsets both.
        is_held = self.settings.kind == "s2vntm"
        rows = [
            row
            for row, document in enumerate(self.documents)
            if not document.held_out and (merged or not (is_held or teaches or document.labels))
        ]
        survives = any(topic.id for topic in self.edited.topics)
        distilled = rows[:: len(rows) // _MAX_DISTILLED + 1] if survives else []
        learnt = {(d.text, d.labels) for d in self.stored if not d.held_out}
        taught = [
            r
            for r in self.taught
            if (self.documents[r].text, self.documents[r].labels) not in learnt
        ]
        return FineTuneTargets(self.fresh, merged, distilled, self.lifted, taught=taught)

    def _follow_merges(self) -> dict[int, int]:
        """Relabel the documents of merged topics, and return the topic that each must go to."""
        if not (merges := self.edited.merged):
            return {}
        place = {topic.id: index for index, topic in enumerate(self.edited.topics)}
        old_label = {topic.id: topic.label for topic in self.base.topics}
        targets = merges | {target: target for target in merges.values()}
        fresh, moved, nobody = set(self.fresh), {}, Tombstones(Curation())
        for row, winner in enumerate(self._winners_before(range(len(self.documents))).tolist()):
            if (target := targets.get(winner)) is None:
                continue
            document, label = self.documents[row], self.edited.topics[place[target]].label
            if winner in merges and old_label[winner] in document.labels and row not in fresh:
                document = amend(document, {old_label[winner] or "": label}, nobody)
                self.documents[row] = document
            if not document.labels or label in document.labels:
                moved[row] = place[target]
        return moved

    def _assess(self, build: Build, warm_folds: set[int]) -> Assessment:
        info, taught = build.draft.info, self.taught
        before = self.validation
        if self.first_labelled:
            before += Validation.by_engine(self.engine, self.first_labelled)
        # A fold's model that started afresh differs by chance, and says nothing of the edits.
        reinitialize = {
            d.text for d in build.validation.documents if d.fold not in (None, *warm_folds)
        }
        corrected = {topic.id for topic in info.topics if topic.label in self.taught_labels}
        earlier = {document.text: set(document.labels) for document in self.stored}
        now = [self.documents[row] for row in taught]
        assessment, validation = compare(
            self.base,
            before[np.array([d.text not in reinitialize for d in before.documents], bool)],
            info,
            build.validation,
            label_changes=self.edited.label_changes,
            edited=self.edited.touched,
            corrected=corrected | set(self._winners_before(taught).tolist()),
            relabelled={
                d.text for d in now if (earlier.get(d.text) or set(d.labels)) != set(d.labels)
            },
        )
        assert build.draft.checkpoint
        validation.write(build.draft.checkpoint)
        if not self.given and self.edits.kinds() <= REMOVALS:
            assessment = assessment.model_copy(update={"reason": ""})

        warnings = [*self.warnings, *build.warnings]
        if self.base.calibrated and not info.calibrated:
            warnings.append("Confidence is no longer calibrated. Label 300 documents at random.")
        for label in sorted(
            self.taught_labels - {*self.base.labels, *self.edited.label_changes.values()}
        ):
            if similar := near_matches(label, self.base.labels):
                warnings.append(f"{quoted(label)} is a new label.{did_you_mean(similar)}")
        if taught:
            logits = build.logits[np.isin(build.dataset.rows, taught)]
            rows = build.dataset.rows[np.isin(build.dataset.rows, taught)].tolist()
            pairs = zip(rows, TopicScorer.of(info)(logits)[1].argmax(axis=1).tolist(), strict=True)
            if missed := sum(info.labels[i] not in self.documents[row].labels for row, i in pairs):
                warnings.append(
                    f"{missed:,} of the {len(taught):,} labelled documents trained on still get "
                    "another label: documents like them are labelled otherwise."
                )
        return assessment.model_copy(update={"warnings": tuple(warnings)})


def _side_documents(store: Store, base: Manifest) -> list[StoredDocument]:
    """Those that only a candidate or a version that was rolled back may have."""
    others = filter(
        None, map(store.reader(base.model), set(store.versions(base.model)) - {*base.lineage})
    )
    return read_segments(store.objects, {k for m in others for k in m.segments} - {*base.segments})
