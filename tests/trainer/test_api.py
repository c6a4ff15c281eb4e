import pandas
import pytest

from tests.support import SAMPLE, Server, republish, topicserve
from topicserve_client import TopicClient
from topicserve_core.edits.schema import Edits
from topicserve_core.errors import InvalidInput, NotReady
from topicserve_trainer.api import load, train
from topicserve_trainer.finetune.finetune import fine_tune


def test_a_dataframe_and_seeds_train_the_next_version(store):
    frame = pandas.read_json(SAMPLE, lines=True).rename(columns={"text": "msg"})
    seeds = {"Sports": ("football", "zzyzx"), "Food": {"keywords": {"recipe"}, "banned": "town"}}
    options = {"store": store.objects.root, "text_column": "msg", "device": "cpu", "epochs": 3}
    with pytest.warns(UserWarning, match="zzyzx"):
        model = train(frame, "news", seeds=seeds, **options)
    assert (model.reference, model.manifest.kind, model.live) == ("news@2", "s2vntm", False)
    assert model.manifest.author_count == 24
    assert {t.name: t.banned_keywords for t in model.topics}["Food"] == ("town",)
    model.promote()
    assert model.live


def test_a_row_of_totals_makes_no_topic(sample, tmp_path):
    rows = [*sample[:60], {"id": "Total", "text": "", "labels": "60"}]
    assert "60" not in train(rows, "m", store=tmp_path, epochs=1, device="cpu").manifest.labels


def test_infer_gives_a_row_for_each_document(trained_store):
    model = load("news", store=trained_store)
    frame = pandas.DataFrame({"id": ["007", "8"], "text": ["A hockey match", None]})
    rows = model.infer(frame, top_k=None)
    assert [(row["id"], row["label"]) for row in rows] == [("007", "Sports"), ("8", None)]
    assert len(rows[0]["topics"]) == len(model.topics)
    assert model.infer(["A hockey match"])[0]["confidence"] == pytest.approx(rows[0]["confidence"])


def test_evaluate_warns_of_documents_that_training_saw(trained_store):
    with pytest.warns(UserWarning, match="was trained on"):
        figures = load("news", store=trained_store).evaluate(SAMPLE)
    assert figures["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"topcs": 3}, "no option 'topcs'. Did you mean 'topics'"),
        ({"topics": 1}, "topics 1"),
        ({"model": "lda"}, "model lda"),
        ({"seeds": {"A": []}}, "seeds: 'A' has no keywords"),
        ({"seeds": {}}, "seeds names no topics"),
    ],
)
def test_a_bad_option_is_named(tmp_path, options, message):
    with pytest.raises(InvalidInput, match=message):
        train(["a"], "m", store=tmp_path, **options)


@pytest.mark.slow
def test_a_real_export_trains_into_a_model_that_knows_its_authors(data, tmp_path):
    export = data.parent / "exports" / "wos_savedrecs.xls"
    assert topicserve("train", export, "--name", "wos", cwd=tmp_path).returncode == 0
    with Server(tmp_path / "models") as server, TopicClient(server.address) as client:
        text = "Mass bleaching of corals on the Great Barrier Reef"
        [best] = client.similar_authors("wos", text=text, top_k=1)
        assert "coral" in client.author_interests("wos", best.name).topics[0].name
        assert len(client.similar_authors("wos", author=best.name, top_k=10)) == 10


def test_a_candidate_that_lacks_edits_is_promoted_only_by_number(store):
    republish(store, "news", "news")
    fine_tune(store, "news", Edits(rename_topics=(("Sports", "Games"),)), job_id="a")
    with pytest.raises(NotReady, match="lacks the edits of news@3"):
        load("news@candidate", store=store.objects.root).promote()
    with pytest.warns(UserWarning, match=r"news@2 is live\. It lacks the edits of news@3"):
        load("news@2", store=store.objects.root).promote()
    assert store.aliases("news").live == 2
