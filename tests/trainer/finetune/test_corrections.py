from dataclasses import replace

import pytest

from topicserve_core.corpus import Document
from topicserve_core.edits.apply import edit_topics
from topicserve_core.edits.schema import Edits
from topicserve_core.manifest import Curation, Manifest, Topic, labels_of
from topicserve_core.store.segments import StoredDocument
from topicserve_trainer.finetune.carry_over import carry_topics
from topicserve_trainer.finetune.corrections import correct

CAKE = StoredDocument("a", "Bake the cake.", ("Food",))
MATCH = StoredDocument("b", "Win the match.", ("Sports",), fold=2)


def test_a_text_that_was_replaced_no_longer_leads_to_its_old_document():
    given = [Document("a", "Board the ferry.", ("Travel",)), Document("", CAKE.text, ("Baking",))]
    documents, _ = correct([CAKE], given)
    assert [(d.text, d.labels) for d in documents] == [(d.text, d.labels) for d in given]


@pytest.mark.parametrize(("label", "fold"), [("Sports", 2), ("Games", 2), ("Food", None)])
def test_only_overruling_a_label_takes_a_document_out_of_its_fold(label, fold):
    documents, _ = correct([CAKE, MATCH], [Document("b", MATCH.text, (label,))], {"Food", "Sports"})
    expected = replace(MATCH, labels=(label,), fold=fold, correction=True, enforced=True)
    assert documents == [CAKE, expected]


def version(names, **label_changes):
    topics = [Topic(id=i, name=n, label=n.split(":")[0]) for i, n in enumerate(names, start=1)]
    return Manifest.model_construct(topics=topics, curation=Curation(label_changes=label_changes))


def test_an_old_label_is_understood_in_any_letter_case():
    live = version(["Games", "Food"], Sports="Games", Travel=None)
    seeded = [Topic(name=name, label=name) for name in ("sports", "travel", "Food")]
    assert labels_of(carry_topics(seeded, live)) == ["Games", "Food"]
    given = [Document("", "A text.", (label,)) for label in ("sports", "Weather", "weather")]
    assert labels_of(edit_topics(live, Edits(), given).topics) == ["Games", "Food", "Weather"]


def test_a_label_means_all_its_topics_though_one_has_its_name():
    live = version(["Sports", "Sports: puck, ice", "Food", "Travel"])
    edited = edit_topics(live, Edits(remove_topics=["Sports"]), [])
    assert labels_of(edited.topics) == ["Food", "Travel"]
