"""Training from a seeds file, as a user would."""

import math

import pytest
import torch

from tests.support import SAMPLE_SEEDS, republish, wait_until
from topicserve_core.corpus import Document
from topicserve_core.engine import Engine
from topicserve_core.errors import InvalidInput
from topicserve_core.io.arrays import read_arrays
from topicserve_core.store.store import Store
from topicserve_trainer.config.seeds import read_seeds
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.s2vntm.losses import (
    KeywordGroups,
    keyword_loss,
    match_topics,
    negative_loss,
)
from topicserve_trainer.train import train

SEEDS = SAMPLE_SEEDS.read_text()
TICKETS = {
    "I was charged twice on my card": "Billing",
    "Please refund my invoice": "Billing",
    "The refund has not reached my card": "Billing",
    "My C++ build crashes with an error": "Code",
    "C# compiler error on build": "Code",
    "I cannot log in with my password": "Login",
    "Reset my password please": "Login",
    "The two-factor prompt never arrives": "Login",
}


class Model:
    def __init__(self, folder, seeds, documents, *, ignore_labels=True, epochs=20, **settings):
        (path := folder / "seeds.yaml").write_text(seeds)
        self.store = Store(folder / "store", create=True)
        settings = TrainSettings(
            kind="s2vntm", ignore_labels=ignore_labels, epochs=epochs, **settings
        )
        trained = train(documents, "m", self.store, settings, seeded=read_seeds(path), device="cpu")
        self.warnings = " ".join(trained.warnings)
        self.engine = Engine.open(self.store, "m")
        self.topics = {topic.name: topic for topic in self.engine.info.topics}

    def labels(self, *texts):
        return [result.label for result in self.engine.infer(texts)]

    def share(self, documents, true_label, label):
        """How many of the documents that have `true_label` get `label`."""
        labels = self.labels(*(d.text for d in documents if true_label in d.labels))
        return labels.count(label) / len(labels)

    def accuracy(self, documents):
        labels = self.labels(*(d.text for d in documents))
        return sum(x in d.labels for x, d in zip(labels, documents, strict=True)) / len(labels)

    def words(self, name):
        topic = self.topics[name]
        return [word for word, _ in (*topic.words, *topic.suggestions)]


@pytest.fixture(scope="module")
def written(tmp_path_factory, sample):
    seeds = """
        Sports: [FOOTBALL, Coaches, fotball, Tennis Tournaments]
        Business: [companies, Profits, investor, sales, Data]
        Science: [researcher, scientists, data, Universities]
        Health: [patient, doctors, hospital]
        Food: {keywords: [recipes, chef, dish, butter], banned: [Ovens]}
        Travel: [passengers, tourists, holiday, hotels, zeppelin]
    """
    documents = [*sample, Document("rare", "A zeppelin")]
    return Model(tmp_path_factory.mktemp("written"), seeds, documents)


def test_seeds_as_people_write_them_sort_the_corpus(written, sample):
    assert written.accuracy(sample) > 0.93
    texts = ["coach", "a tennis tournament", "company", "Recipe", "Zeppelin"]
    assert written.labels(*texts) == ["Sports", "Sports", "Business", "Food", "Travel"]


def test_a_word_can_be_in_two_groups(written):
    assert {name for name, _ in written.engine.infer(["data"])[0].labels[:2]} == {
        "Business",
        "Science",
    }


def test_a_misspelt_seed_is_named_and_nothing_else_is(written):
    assert "'fotball' of 'Sports'. Did you mean 'football'" in written.warnings
    assert written.warnings.count("No training document") == 1
    assert "redundant" not in written.warnings and "unlike" not in written.warnings


def test_a_banned_word_stays_out_of_its_topic(written):
    assert "sauce" in written.words("Food") and "oven" not in written.words("Food")
    assert written.labels("oven") != ["Food"]


def test_the_server_suggests_new_keywords(written, server, client):
    republish(written.store, "m", "seeded", into=Store(server.store))
    wait_until(lambda: "seeded" in [model.name for model in client.list_models()])
    words = [keyword.word for keyword in client.suggest_keywords("seeded", "Health", top_k=5)]
    assert "nurses" in words and not {"patients", "doctor", "hospital"} & {*words}


def test_a_group_with_no_usable_seed_is_an_error_that_names_it(tmp_path, sample):
    with pytest.raises(InvalidInput, match=r"any keyword of 'Pets'.*Did you mean 'hockey'"):
        Model(tmp_path, SEEDS + "Pets: [hockye, xqzzy]", sample)
    assert not Store(tmp_path / "store").models()


def test_redundant_groups_are_named_and_kept(tmp_path, sample):
    model = Model(tmp_path, SEEDS + "Medicine: [nurses, clinic, treatment]", sample)
    assert "'Health' and 'Medicine' find much the same documents" in model.warnings
    assert model.labels("hospital", "clinic") == ["Health", "Medicine"]


def test_unseeded_topics_find_what_the_seeds_missed(tmp_path, sample):
    model = Model(tmp_path, "\n".join(SEEDS.splitlines()[:4]), sample, topics=6)
    assert model.share(sample, "Food", None) > 0.9 and model.share(sample, "Travel", None) > 0.9
    found = [{*model.words(name)[:10]} & {"chef", "tourists"} for name in list(model.topics)[4:]]
    assert sorted(map(list, found)) == [["chef"], ["tourists"]]


def test_a_lone_group_does_not_take_the_whole_corpus(tmp_path, sample):
    model = Model(tmp_path, SEEDS.splitlines()[0], sample)
    assert model.share(sample, "Sports", "Sports") > 0.85
    assert model.labels(*(d.text for d in sample)).count("Sports") < len(sample) / 5
    assert "unlike every topic" in model.warnings


def test_labels_and_authors_are_used_beside_the_seeds(tmp_path, sample):
    seeds = "food: [chef, tennis]\nTrips: [tourists, hotel]"
    model = Model(tmp_path, seeds, sample, ignore_labels=False)
    assert model.accuracy(sample) > 0.97
    assert model.topics["Food"].keywords == ("chef", "tennis") and "food" not in model.topics
    assert "'Trips' has no documents" in model.warnings and "often 'Travel'" in model.warnings
    assert model.engine.info.calibrated
    assert model.engine.info.author_count == len({a for d in sample for a in d.authors})


def test_a_tiny_corpus_with_symbols_and_phrases(tmp_path):
    seeds = "Billing: [Refunds, charge]\nCode: [c++, C#]\nLogin: [Log In, passwords, two factor]"
    model = Model(tmp_path, seeds, [Document(text, text) for text in TICKETS])
    assert not model.warnings
    assert model.labels(*TICKETS) == [*TICKETS.values()]
    assert model.labels("card", "build error") == ["Billing", "Code"]


@pytest.mark.parametrize(("mode", "count"), [("fixed", 0), ("learned", 1), ("per-topic", 7)])
def test_the_temperature_is_fixed_or_learned(tmp_path, sample, mode, count):
    model = Model(tmp_path, SEEDS, sample, temperature=mode)
    assert model.accuracy(sample) > 0.93
    checkpoint = model.store.checkpoint(model.store.manifest("m")).path
    saved = read_arrays(checkpoint / "weights.safetensors")["encoder.head.0.log_temperature"]
    temperatures = {round(math.exp(value), 4) for value in saved}
    assert len(temperatures - {15}) == count


@pytest.mark.slow
def test_the_paper_preset_gives_each_name_to_the_topic_with_its_keywords(tmp_path, sample):
    model = Model(tmp_path, SEEDS, sample, preset="paper", epochs=None)
    for topic in read_seeds(SAMPLE_SEEDS):
        assert {*topic.keywords} & {*model.words(topic.name)[:5]}
    assert model.accuracy(sample) > 0.4


PROBS = torch.tensor([[0.1, 0.05, 0.05, 0.8], [0.45, 0.45, 0.05, 0.05], [0.4, 0.05, 0.5, 0.05]])


def test_a_group_matches_a_topic_that_has_its_keywords_and_no_others():
    assert match_topics(PROBS.log(), KeywordGroups([[[0]], [[1]]])).tolist() == [2, 1]


def test_the_keyword_loss_counts_a_keyword_in_any_form():
    loss = keyword_loss(PROBS.log(), KeywordGroups([[[0, 1], [2]]]), torch.tensor([1]))
    assert loss.item() == pytest.approx(-torch.tensor(0.9 * 0.05).log().item())


def test_negative_sampling_pushes_out_only_top_words_unlike_the_keywords():
    log_probs = torch.tensor([[0.3, 0.3, 0.3, 0.1]]).log().requires_grad_()
    embeddings = torch.tensor([[1, 0], [0.8, 0.6], [0, 1], [0, 1]])
    background = torch.full((4,), 0.25).log()
    groups, matched = KeywordGroups([[[0]]]), torch.tensor([0])
    negative_loss(log_probs, groups, matched, embeddings, background, sample=False).backward()
    assert log_probs.grad[0].tolist() == pytest.approx([0, 0.2, 1, 0])
