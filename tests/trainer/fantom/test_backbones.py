"""Every backbone and preset, on the sample corpus."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.distributions import Dirichlet, kl_divergence

from tests.cuda import assert_cuda_has_kernels
from topicserve_core.analysis.analyzer import Analyzer
from topicserve_core.analysis.rules import TokenizerRules
from topicserve_core.analysis.tokenizer import Tokenizer
from topicserve_core.authors.names import author_id
from topicserve_core.engine import Engine
from topicserve_core.errors import InvalidInput
from topicserve_core.manifest import Topic
from topicserve_core.store.copies import Folder
from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Store
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data.analysis import analyse
from topicserve_trainer.data.dataset import build_dataset
from topicserve_trainer.data.vocabulary import TermSettings
from topicserve_trainer.fantom.backbones import BACKBONES
from topicserve_trainer.fantom.ecrtm import clustering_loss, sinkhorn_plan
from topicserve_trainer.fantom.losses import dirichlet_kl
from topicserve_trainer.fantom.space import SharedSpace
from topicserve_trainer.fantom.word_vectors import initial_word_vectors, read_glove
from topicserve_trainer.nn.embeddings import unit_rows
from topicserve_trainer.pipeline import build_version
from topicserve_trainer.train import train
from topicserve_trainer.training.loader import Batcher
from topicserve_trainer.training.plan import TrainingPlan, Workspace
from topicserve_trainer.training.warm_start import Checkpoint

CPU = torch.device("cpu")
ON_TERMS = ["dvae", "etm", "ecrtm", "scholar"]
PRESETS = ["default", "paper"]


@pytest.fixture(scope="module")
def dataset(sample, tmp_path_factory):
    """Two topics for each label."""
    documents = [StoredDocument(d.id, d.text, d.labels, d.authors) for d in sample]
    topics = [Topic(label=label) for label in sorted({d.labels[0] for d in sample}) * 2]
    tokenizer = Tokenizer(TokenizerRules.of_language("en"))
    corpus = analyse(documents, topics, tokenizer, TermSettings(), tmp_path_factory.mktemp("terms"))
    return build_dataset(documents, topics, corpus, TermSettings())


@pytest.fixture(scope="module")
def partly_labelled(dataset):
    labels = dataset.labels.multiply(np.arange(len(dataset.documents))[:, None] % 2).tocsr()
    labels.eliminate_zeros()
    return replace(dataset, labels=labels)


def fine_tuned(store, manifest, documents, topics, folder):
    saved = store.checkpoint(manifest)
    analyzer = Analyzer.load(store.bundle(manifest).path)
    parent = Checkpoint.read(saved.path, manifest.topics, analyzer)
    plan = TrainingPlan(documents, topics, TrainSettings(**manifest.settings), parent)
    build = build_version(plan, Workspace(folder, CPU))
    return Engine(build.draft.info, Folder(build.draft.bundle))


def labels(engine, documents):
    return np.array([result.label for result in engine.infer([d.text for d in documents])])


def test_dirichlet_kl_is_torchs_over_the_allowed_topics():
    concentration = torch.tensor([[0.01, 3.0, 40.0, 0.5]] * 2, dtype=torch.float64)
    allowed = torch.tensor([[True, True, True, True], [True, False, True, False]])
    expected = [
        kl_divergence(Dirichlet(row[kept]), Dirichlet(torch.full_like(row[kept], 0.02))).item()
        for row, kept in zip(concentration, allowed, strict=True)
    ]
    assert dirichlet_kl(concentration, 0.02, allowed).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("backbone", ON_TERMS)
def test_each_loss_reaches_its_parameters(dataset, backbone, preset):
    torch.manual_seed(0)
    model = BACKBONES[backbone](dataset, TrainSettings(backbone=backbone, preset=preset))
    model.initialize(dataset, warm=False)
    by_label, by_topic = (
        f"encoder.tables.{'hidden' if preset == 'paper' else table}.weight"
        for table in ("groups", "topics")
    )
    embedded = backbone in ("etm", "ecrtm")
    expected = {
        "words": {by_topic, *(("topic_vectors", "word_vectors") if embedded else ["topic_words"])},
        "authors": {by_topic, "author_vectors" if embedded else "topic_authors"},
        "kl": {by_topic},
        "labels": {by_label},
    }
    if preset == "default":
        expected["within_label"] = {by_topic}
    if backbone == "ecrtm":
        expected["clustering"] = {"topic_vectors", "word_vectors"}
    if backbone == "scholar":
        expected["classifier"] = {by_label, "classifier"}
    with torch.no_grad():  # Equal logits are a stationary point of the KL.
        model.get_parameter(by_topic).normal_()

    losses = model.losses(Batcher(dataset, CPU, 0).batch(dataset.training[:64]))
    assert losses.keys() == expected.keys()
    for term, names in expected.items():
        parameters = [model.get_parameter(name) for name in names]
        for gradient in torch.autograd.grad(losses[term], parameters, retain_graph=True):
            assert 1e-7 < gradient.to_dense().abs().max() < np.inf, term


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("backbone", ON_TERMS)
def test_a_step_makes_every_tensor_on_its_inputs_device(partly_labelled, backbone, preset):
    """With another default device, a tensor that names none fails here as it would on a GPU."""
    model = BACKBONES[backbone](partly_labelled, TrainSettings(backbone=backbone, preset=preset))
    model.initialize(partly_labelled, warm=False)
    batcher = Batcher(partly_labelled, CPU, 0)
    with torch.device("meta"):
        loss = sum(model.losses(batcher.batch(partly_labelled.training[:64], 0.3)).values())
        loss.backward()
    assert loss.isfinite()
    # Only parameters and buffers move with the model.
    assert not [v for m in model.modules() for v in vars(m).values() if torch.is_tensor(v)]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")
@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("backbone", ON_TERMS)
def test_it_trains_on_cuda(sample, dataset, tmp_path, backbone, preset):
    batch = Batcher(dataset, torch.device("cuda"), 0).batch(dataset.training[:64], 0.3)
    assert all(t.is_cuda for t in (batch.inputs.values, batch.counts.columns, batch.labels))
    settings = TrainSettings(backbone=backbone, preset=preset, epochs=12)
    trained = train(sample, "news", Store(tmp_path, create=True), settings, device="cuda")
    assert trained.device == "cuda"
    assert trained.manifest.scores["accuracy"] > 0.7


def test_scholars_encoder_never_sees_labels(dataset):
    model = BACKBONES["scholar"](dataset, TrainSettings(backbone="scholar", preset="paper")).eval()
    batch = Batcher(dataset, CPU, 0).batch(dataset.training[:8])
    outputs = []
    model.encoder.register_forward_hook(lambda _module, _inputs, output: outputs.append(output))
    for given in (batch, replace(batch, labels=~batch.labels)):
        model.losses(given)
    assert torch.equal(*outputs)


def test_sinkhorns_plan_has_uniform_marginals():
    plan = sinkhorn_plan(torch.rand(5, 200, generator=torch.Generator().manual_seed(0)))
    assert plan.sum(dim=0).numpy() == pytest.approx(1 / 200, rel=1e-4)
    assert plan.sum(dim=1).numpy() == pytest.approx(1 / 5, rel=0.01)


def test_clustering_parts_topics_that_have_collapsed():
    torch.manual_seed(0)
    words = torch.eye(3).repeat(30, 1) + 0.05 * torch.randn(90, 3)
    topics = (torch.eye(3)[[0, 0, 0]] + 0.05 * torch.randn(3, 3)).requires_grad_()
    optimizer = torch.optim.SGD([topics], 0.5)
    for _ in range(60):
        optimizer.zero_grad()
        clustering_loss(topics, words).backward()
        optimizer.step()
    assert sorted(topics.argmax(dim=1).tolist()) == [0, 1, 2]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("backbone", ON_TERMS)
def test_it_trains_serves_and_starts_warm(sample, tmp_path, backbone, preset):
    store = Store(tmp_path / "store", create=True)
    settings = TrainSettings(backbone=backbone, preset=preset, epochs=12)
    manifest = train(sample, "news", store, settings, device="cpu").manifest
    assert manifest.scores["accuracy"] > 0.7
    assert_cuda_has_kernels(store.bundle(manifest).path)
    before = labels(Engine.open(store, "news"), sample)

    # Every axis changes: other words and authors, topics in another order, and a new one.
    added = [
        StoredDocument(f"q{i}", f"Quokka herds graze {i}", ("Wildlife",), ("Fern Burrowby",))
        for i in range(20)
    ]
    topics = [Topic(label="Wildlife"), *reversed(manifest.topics)]
    engine = fine_tuned(
        store,
        manifest,
        added + [replace(d, fold=None) for d in store.documents(manifest)[20:]],
        topics,
        tmp_path,
    )
    assert np.mean(labels(engine, sample) == before) > 0.93
    assert set(labels(engine, added)) == {"Wildlife"}


@pytest.mark.parametrize("backbone", ["etm", "ecrtm"])
def test_words_and_authors_lie_beside_their_topics(sample, tmp_path, backbone):
    store = Store(tmp_path, create=True)
    manifest = train(sample, "news", store, TrainSettings(backbone=backbone), device="cpu").manifest
    space = SharedSpace.read(store.bundle(manifest).path)
    topics = unit_rows(space.topic_vectors)
    nearest = dict(zip(space.words, (space.word_vectors @ topics.T).argmax(axis=1), strict=True))
    own = [nearest[w] == i for i, topic in enumerate(manifest.topics) for w, _ in topic.words[:10]]
    assert np.mean(own) > 0.9

    written = {(author_id(a), d.labels[0]) for d in sample for a in d.authors}
    places = zip(space.author_ids, (space.author_vectors @ topics.T).argmax(axis=1), strict=True)
    assert all((author, manifest.topics[place].label) in written for author, place in places)


def test_a_glove_file_is_needed_only_once(sample, dataset, tmp_path):
    words = dataset.topic_word_texts()
    vectors = np.random.default_rng(0).standard_normal((200, 150))
    vectors[1] = vectors[0]
    glove = tmp_path / "glove.txt"
    lines = [" ".join([w.title(), *map(str, v)]) for w, v in zip(words, vectors, strict=False)]
    glove.write_text("\n".join(lines))
    settings = TrainSettings(backbone="etm", embeddings=str(glove), epochs=2)
    first = initial_word_vectors(dataset, settings, 128)
    assert first[0] @ first[:3].T == pytest.approx([1, 1, 0], abs=0.3)
    assert not first[200:].any()

    store = Store(tmp_path / "store", create=True)
    manifest = train(sample, "news", store, settings, device="cpu").manifest
    glove.unlink()
    engine = fine_tuned(store, manifest, store.documents(manifest), manifest.topics, tmp_path)
    assert engine.info.scores["accuracy"] > 0.8


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"\xff\xfe", "not UTF-8"),
        (b"other 1 2\n", "none of the corpus's words"),
        (b"cat 1 2\ndog 1\n", "line 2: expected 2 numbers"),
        (b"cat 1 nan\n", "line 1: expected numbers"),
        (b"cat one two\n", "line 1: expected numbers"),
    ],
)
def test_a_bad_glove_file_is_explained(tmp_path, content, message):
    if content:
        (tmp_path / "glove.txt").write_bytes(content)
    with pytest.raises(InvalidInput, match=message):
        read_glove(tmp_path / "glove.txt", ["cat", "dog"])


def test_embeddings_need_a_backbone_that_uses_them():
    with pytest.raises(InvalidInput, match="--backbone etm"):
        TrainSettings(embeddings="glove.txt")
