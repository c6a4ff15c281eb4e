"""Turns a stored version and some edits into the draft of the next version."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax

from topicserve_core.analysis.vocabulary import UNKNOWN
from topicserve_core.arrays import Floats, Ints
from topicserve_core.corpus import Document, clean_names
from topicserve_core.editing import EditedTopics, current_label, edit_topics, then
from topicserve_core.edits import Edits
from topicserve_core.engine import Engine
from topicserve_core.errors import InvalidInput, did_you_mean, near_matches, quoted
from topicserve_core.manifest import Assessment, Curation, Manifest, ModelInfo, labels_of
from topicserve_core.scoring import TopicScorer
from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Draft, Store
from topicserve_trainer.build import Build, build_draft
from topicserve_trainer.checkpoint import Checkpoint
from topicserve_trainer.comparison import Answers, compare
from topicserve_trainer.curation import (
    amend,
    correct,
    keyword_document,
    marks_of_gone,
    removal_mark,
    without_documents,
)
from topicserve_trainer.describe import name_topics
from topicserve_trainer.first_answers import FirstAnswers, are_picked_mistakes
from topicserve_trainer.guidance import Hints
from topicserve_trainer.keywords import stem_words
from topicserve_trainer.progress import Progress
from topicserve_trainer.sentences.cache import SentenceCache
from topicserve_trainer.settings import TrainSettings
from topicserve_trainer.whole import indicator

# A smaller request is all trained on, so that each of its documents gets its label.
_LEAST_TO_HOLD_OUT = 50
# This many documents, of several labels, are meant to move others too.
_LEAST_TO_TEACH = 30
_MOST_STAYING = 8_000
_SCORED_AT_ONCE = 4_096


class Revision:
    def __init__(
        self,
        store: Store,
        base: Manifest,
        edits: Edits,
        given: Sequence[Document],
        device: torch.device,
    ) -> None:
        self.base = base
        self.device = device
        self.settings = TrainSettings(**base.settings)
        self.lifted = [keyword for _, keywords in edits.remove_keywords for keyword in keywords]
        self.only_renames = not given and edits.kinds() == {"rename_topics"}
        self.edited: EditedTopics = edit_topics(base, edits, given)
        self.bundle, self.checkpoint = store.bundle(base), store.checkpoint(base)
        self.sentences = None
        if self.checkpoint and base.input_kind == "word_pieces":
            self.sentences = SentenceCache(self.bundle.path, device).recall(self.checkpoint.path)
        self.engine = Engine(base, self.bundle, sentence_encoder=self.sentences)

        label_changes = then(base.curation.label_changes, self.edited.label_changes)
        labels = labels_of(self.edited.topics)
        stored = store.documents(base)
        ids = {*edits.remove_documents, *(document.id for document in given)}
        named = [document for document in stored if document.id in ids]
        stored = without_documents(stored, edits.remove_documents)
        stored = amend(stored, self.edited.label_changes, ())
        self.labelled_before = {d.text for d in stored if d.labels and not d.held_out}
        given = [
            replace(
                d, labels=clean_names(current_label(n, labels, label_changes) for n in d.labels)
            )
            for d in given
        ]
        hold_out = len(given) >= _LEAST_TO_HOLD_OUT and not self._are_picked_mistakes(given)
        stored, self.fresh = correct(stored, given, hold_out=hold_out)
        removed = marks_of_gone(named, stored)
        self.taught = [row for row in self.fresh if stored[row].labels]
        self.taught_labels = {label for row in self.taught for label in stored[row].labels}
        marks = list(map(removal_mark, edits.remove_authors))
        self.documents: list[StoredDocument] = amend(stored, {}, marks)
        keywords = [k for _, added in edits.add_keywords for k in added]
        self.warnings = self._learn_words(keywords, given)
        if all(document.held_out for document in self.documents):
            raise InvalidInput("The edits would leave no documents to train on.")
        self.curation = Curation(
            # A label that was removed and is now given again is the corpus's label once more.
            label_changes={k: v for k, v in label_changes.items() if v or k not in labels},
            removed_authors=clean_names([*base.curation.removed_authors, *marks]),
            removed_documents=clean_names([*base.curation.removed_documents, *removed]),
        )

    def draft(self, folder: Path, progress: Progress) -> Draft:
        assert self.checkpoint  # check_edits refuses a version without one.
        if self.only_renames:  # No answer should change, so nothing is trained.
            scores = self.base.scores
            info = self._finish(self.base.info(), Assessment(before=scores, after=scores))
            info = info.model_copy(update={"topics": tuple(self.edited.topics)})
            return Draft(info, self.bundle.path, self.checkpoint.path, self.documents)

        hints = self._hints()
        build = build_draft(
            self.documents,
            self.edited.topics,
            self.settings,
            folder,
            device=self.device,
            progress=progress,
            parent=Checkpoint.read(self.checkpoint.path, self.base.topics, self.engine.analyzer),
            hints=hints,
            sentences=self.sentences,
        )
        progress("Comparing with the base version", 0.97)
        return replace(build.draft, info=self._finish(self._calibrated(build), self._assess(build)))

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
        stems = set(stem_words(known, language))
        return [
            f"{quoted(word)} is a new word to the model."
            + did_you_mean(near_matches(word, vocabulary.words))
            for word in dict.fromkeys(word for keyword in unknown for word in words_of(keyword))
            if stem_words([word], language)[0] not in stems
        ]

    def _finish(self, info: ModelInfo, assessment: Assessment) -> ModelInfo:
        topics = tuple(name_topics(info.topics))
        update = {"topics": topics, "curation": self.curation, "assessment": assessment}
        return info.model_copy(update=update)

    def _logits_before(self, documents: Sequence[Document]) -> Floats:
        texts = [document.text for document in documents]
        starts = range(0, max(len(texts), 1), _SCORED_AT_ONCE)
        parts = (self.engine.score(texts[start : start + _SCORED_AT_ONCE]) for start in starts)
        return np.concatenate([part.logits for part in parts])

    def _before(self, rows: Sequence[int]) -> Answers:
        logits = self._logits_before([self.documents[row] for row in rows])
        return Answers(self.base.topics, *self.engine.scorer(logits))

    def _are_picked_mistakes(self, given: Sequence[Document]) -> bool:
        sample = given[:: len(given) // _SCORED_AT_ONCE + 1]
        return are_picked_mistakes(self.base, self._logits_before(sample), sample)

    def _hints(self) -> Hints:
        merged = self._follow_merges()
        teaches = len(self.taught) >= _LEAST_TO_TEACH and len(self.taught_labels) > 1
        # Labels that are mostly new divide the corpus anew, and the old weights are in the way.
        new_labels = self.taught_labels - {*self.base.labels, *self.edited.label_changes.values()}
        afresh = teaches and len(new_labels) > len(self.base.labels)
        # Labels hold their documents in place, and so do S2vNTM's seeds. A merge upsets both.
        is_held = self.settings.kind == "s2vntm"
        rows = [
            row
            for row, document in enumerate(self.documents)
            if not document.held_out and (merged or not (is_held or teaches or document.labels))
        ]
        rows = rows[:: len(rows) // _MOST_STAYING + 1]
        staying = self._staying(rows) if rows and not afresh else None
        return Hints(self.fresh, merged, staying, self.lifted, afresh)

    def _staying(self, rows: list[int]) -> tuple[Ints, Floats] | None:
        """The base version's weights, before calibration, over the edited topics."""
        heirs = [[str(self.edited.merged.get(topic.id, topic.id))] for topic in self.base.topics]
        inherits = indicator(heirs, [str(topic.id) for topic in self.edited.topics]).toarray()
        if not (survives := inherits.any(axis=1)).any():
            return None
        logits = self._logits_before([self.documents[row] for row in rows])
        return np.array(rows), softmax(logits[:, survives], axis=1) @ inherits[survives]

    def _follow_merges(self) -> dict[int, int]:
        """Relabel the documents of merged topics, and return the topic that each must go to."""
        if not (merges := self.edited.merged):
            return {}
        place = {topic.id: index for index, topic in enumerate(self.edited.topics)}
        old_label = {topic.id: topic.label for topic in self.base.topics}
        targets = merges | {target: target for target in merges.values()}
        fresh, moved = set(self.fresh), {}
        for row, winner in enumerate(self._before(range(len(self.documents))).winners().tolist()):
            if (target := targets.get(winner)) is None:
                continue
            document, label = self.documents[row], self.edited.topics[place[target]].label
            if winner in merges and old_label[winner] in document.labels and row not in fresh:
                [document] = amend([document], {old_label[winner] or "": label}, ())
                self.documents[row] = document
            if not document.labels or label in document.labels:
                moved[row] = place[target]
        return moved

    def _calibrated(self, build: Build) -> ModelInfo:
        """Where too few held-out documents have labels, first answers make up the number."""
        info = build.draft.info
        if info.calibrated:
            return info
        assert self.checkpoint
        # The base version's answer counts only if it had a label to give, and had not been told it.
        new = [
            document
            for row in self.taught
            if not (document := self.documents[row]).held_out
            and document.text not in self.labelled_before
            and not set(document.labels).isdisjoint(self.base.labels)
        ]
        answers = FirstAnswers.read(self.checkpoint.path, self.base)
        return answers.adding(new, self._logits_before(new)).calibrate(info, build)

    def _assess(self, build: Build) -> Assessment:
        info = build.draft.info
        scorer = TopicScorer.of(info)

        def after(rows: Sequence[int]) -> Answers:
            return Answers(info.topics, *scorer(build.logits[np.array(rows, int)]))

        taught, taught_labels = self.taught, self.taught_labels
        corrected = {topic.id for topic in info.topics if topic.label in taught_labels}
        held_out = [row for row, document in enumerate(self.documents) if document.held_out]
        assessment = compare(
            [self.documents[row] for row in held_out],
            self._before(held_out),
            after(held_out),
            label_changes=self.edited.label_changes,
            edited=self.edited.touched,
            corrected=corrected | set(self._before(taught).winners().tolist()),
        )

        warnings = [*self.warnings, *build.warnings]
        for label in sorted(
            taught_labels - {*self.base.labels, *self.edited.label_changes.values()}
        ):
            if similar := near_matches(label, self.base.labels):
                warnings.append(f"{quoted(label)} is a new label.{did_you_mean(similar)}")
        trained = [row for row in taught if not self.documents[row].held_out]
        if trained:
            best = after(trained).labels.argmax(axis=1)
            pairs = zip(trained, best.tolist(), strict=True)
            if missed := sum(info.labels[i] not in self.documents[row].labels for row, i in pairs):
                warnings.append(
                    f"{missed:,} of the {len(trained):,} labelled documents trained on still get "
                    "another label: documents like them are labelled otherwise."
                )
        return assessment.model_copy(update={"warnings": tuple(warnings)})
