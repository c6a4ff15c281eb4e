"""A fine-tune extends its base's analysis, and must get what reading every text again would."""

from dataclasses import replace

import numpy as np
import pytest

from topicserve_core.analysis.rules import TokenizerRules
from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.manifest import Topic
from topicserve_core.store.segments import StoredDocument
from topicserve_trainer.data.analysis import analyse
from topicserve_trainer.data.vocabulary import TermSettings

NEW = StoredDocument("new", "The zymurgy guild met the hockey coach.", correction=True)


@pytest.fixture
def documents(sample):
    texts = ["Zymurgy, they said.", *(d.text for d in sample[:200]), "A quokka's zymurgy lesson."]
    return [StoredDocument(str(row), text) for row, text in enumerate(texts)]


@pytest.fixture
def analysed(tmp_path_factory):
    tokenizer = Tokenizer(TokenizerRules.of_language("en"))
    settings = TermSettings(min_documents=4, max_phrase_length=3)

    def run(documents, earlier=None, keywords=()):
        folder, topics = tmp_path_factory.mktemp("analysis"), [Topic(keywords=keywords), Topic()]
        corpus = analyse(documents, topics, tokenizer, settings, folder, earlier=earlier)
        vocabulary = corpus.analyzer.vocabulary
        sequences = corpus.analyzer.word_ids([document.text for document in documents])
        rows = np.arange(len(documents))
        for stored, read in (
            (corpus.terms.features(rows), vocabulary.features(sequences)),
            (corpus.terms.counts(rows), vocabulary.counts(sequences)),
        ):
            assert abs(stored - read.matrix(len(vocabulary))).max() < 1e-6
        assert len(corpus.variety) == len(vocabulary.words)
        return corpus

    return run


def terms(corpus):
    return set(corpus.analyzer.vocabulary.terms)


def test_the_words_of_corrections_are_added_and_old_documents_gain_them(documents, analysed):
    first = analysed(documents)
    second = analysed(grown := [*documents, NEW], first)
    assert {"zymurgy", "guild"} <= terms(second) - terms(first) <= set(NEW.text.lower().split())
    assert terms(first) < terms(second)

    grown[201] = replace(grown[201], correction=True)
    third = analysed(grown, second)
    assert "quokka" in terms(third) - terms(second)
    assert terms(analysed(grown, third)) == terms(third)
    assert third.source.whole_size == len(documents)


@pytest.mark.parametrize("change", ["removed", "grown", "rare keyword"])
def test_other_changes_are_analysed_anew(documents, analysed, sample, change):
    first = analysed([*documents, NEW])
    documents += {
        "removed": [replace(NEW, text="Something else.")],
        "grown": [NEW, *(StoredDocument(d.id, d.text) for d in sample[200:230])],
        "rare keyword": [NEW],
    }[change]
    keywords = ("quokka",) if change == "rare keyword" else ()
    assert terms(analysed(documents, first, keywords)) == terms(analysed(documents, None, keywords))
