from dataclasses import replace

from topicserve_core.corpus import Document
from topicserve_core.store.segments import StoredDocument
from topicserve_trainer.curation import correct

CAKE = StoredDocument("a", "Bake the cake.", ("Food",))
MATCH = StoredDocument("b", "Win the match.", ("Sports",), held_out=True)


def test_a_text_that_was_replaced_no_longer_leads_to_its_old_document():
    given = [Document("a", "Board the ferry.", ("Travel",)), Document("", CAKE.text, ("Baking",))]
    documents, _ = correct([CAKE], given, hold_out=False)
    assert [(d.text, d.labels) for d in documents] == [(d.text, d.labels) for d in given]


def test_a_correction_with_no_label_leaves_a_document_held_out():
    documents, _ = correct([CAKE, MATCH], [Document("b", MATCH.text, (), ("Al",))], hold_out=False)
    assert documents == [CAKE, replace(MATCH, authors=("Al",), correction=True)]
