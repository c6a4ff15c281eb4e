"""CTM and its sentence encoder. The quick tests use tiny transformers with random weights."""

import json
import re
import shutil
import subprocess
import sys
import uuid
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
import transformers

from tests.cuda import assert_cuda_has_kernels
from tests.support import SAMPLE, Server, topicserve
from topicserve_client import TopicClient
from topicserve_core.authors.queries import similar_authors
from topicserve_core.corpus import Document
from topicserve_core.edits.schema import Edits
from topicserve_core.engine import Engine, Options, Status
from topicserve_core.errors import InvalidInput, NotReady
from topicserve_core.inference.sentences.encoder import MODEL_FILE, SentenceEncoder
from topicserve_core.io.arrays import read_arrays
from topicserve_core.store.store import Store
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.finetune.finetune import fine_tune
from topicserve_trainer.nn.sentences.export import export_sentence_encoder
from topicserve_trainer.train import train

PRESETS = ["default", "paper"]
CAKE = "Beat the butter and sugar, fold in the flour and eggs, and bake the cake in the oven."
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def save_transformer(folder, sample, kind="bert", seed=0):
    words = sorted({word for d in sample for word in re.findall(r"\w+|\S", d.text.lower())})
    vocabulary = {word: number for number, word in enumerate(SPECIAL + words)}
    transformers.BertTokenizer(vocabulary).save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(vocabulary), num_hidden_layers=1, **sizes
    )
    torch.manual_seed(seed)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def bert(tmp_path_factory, sample):
    return save_transformer(tmp_path_factory.mktemp("bert"), sample)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, sample, bert):
    """A model named after each preset. The folder that their encoder came from is gone."""
    folder = tmp_path_factory.mktemp("ctm")
    source = shutil.copytree(bert, folder / "source")
    store = Store(folder / "store", create=True)
    for preset in PRESETS:
        settings = TrainSettings(
            backbone="ctm", preset=preset, sentence_encoder=str(source), epochs=25
        )
        train(sample, preset, store, settings, device="cpu")
    shutil.rmtree(source)
    return folder / "store"


@pytest.fixture
def store(trained, tmp_path):
    return Store(shutil.copytree(trained, tmp_path / "store"))


@pytest.fixture(scope="module", params=PRESETS)
def engine(trained, request):
    return Engine.open(Store(trained), request.param)


@pytest.fixture
def embedded(monkeypatch):
    """The texts that reach the transformer."""
    texts, embed = [], SentenceEncoder.embed
    monkeypatch.setattr(SentenceEncoder, "embed", lambda s, t: texts.extend(t) or embed(s, t))
    return texts


def tune(store, model, documents=(), **edits):
    options = {"job_id": uuid.uuid4().hex, "device": "cpu"}
    result = fine_tune(store, model, Edits(**edits), documents, **options)
    return f"{model}@{result.version}"


def test_it_learns_labels_and_authors(engine, sample):
    assert (engine.info.input_kind, engine.is_slow) == ("word_pieces", True)
    results = engine.infer([d.text for d in sample])
    assert np.mean([r.label in d.labels for r, d in zip(results, sample, strict=True)]) > 0.7
    found = similar_authors(engine, texts=[sample[1].text], top_k=3)
    assert {match.author.name for match in found.matches} & set(sample[1].authors)


@pytest.mark.parametrize("preset", PRESETS)
def test_cuda_has_a_kernel_for_every_operator(trained, preset):
    store = Store(trained)
    assert_cuda_has_kernels(store.bundle(store.manifest(preset)).path)


def test_the_vector_counts_in_the_answer(engine):
    # One unknown word each, so the terms are the same, but the second has more pieces.
    scores = engine.score(["butter qqqq", "butter qq_qq"])
    assert scores.features.values[0] == scores.features.values[1]
    assert np.abs(scores.logits[0] - scores.logits[1]).max() > 1e-3


def test_a_document_gets_the_same_answer_alone_and_in_a_batch(engine, sample):
    texts = [d.text for d in sample[:60]] + ["cake", "", CAKE * 40]
    alone = np.concatenate([engine.score([text]).topics for text in texts])
    assert np.abs(engine.score(texts).topics - alone).max() < 1e-5
    assert engine.infer([]) == []


def test_a_text_with_no_known_word_gets_no_label(engine):
    results = engine.infer(["", " \n", "qqq zzz", "!!!", "\U0001f370", CAKE])
    assert [r.status for r in results] == [Status.NO_KNOWN_WORDS] * 5 + [Status.OK]


def test_explanations_are_terms_of_the_text(engine):
    [result] = engine.infer([CAKE], Options(explain=True))
    assert result.words
    assert all(word in CAKE.lower() for term, _ in result.words for word in term.split())


def test_the_work_on_a_long_text_is_bounded(trained, sample, embedded):
    store = Store(trained)
    encoder = SentenceEncoder(store.bundle(store.manifest("default")).path, "cpu")
    everything = " ".join(d.text for d in sample)
    for text in (everything, "," * 1_000_000, " " * 1_000_000 + everything):
        assert len(encoder.opening(text)) <= 2_048
        assert len(encoder.pieces([text])[0]) == 128
    Engine.open(store, "default").infer([everything], Options(explain=True))
    assert len(embedded) < 70


def test_special_tokens_and_broken_characters_are_only_text(trained):
    store = Store(trained)
    encoder = SentenceEncoder(store.bundle(store.manifest("default")).path, "cpu")
    [pieces] = encoder.pieces(["cake [SEP] \ud83d"])
    assert pieces.count(SPECIAL.index("[SEP]")) == 1


def test_serving_needs_neither_torch_nor_transformers(trained):
    script = f"""
import sys
sys.modules["torch"] = sys.modules["transformers"] = sys.modules["huggingface_hub"] = None
from topicserve_core.engine import Engine, Store
print(Engine.open(Store({str(trained)!r}), "default").infer([{CAKE!r}])[0].label)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "Food\n", done.stderr


@pytest.mark.parametrize("preset", PRESETS)
def test_a_fine_tune_embeds_only_what_is_new(store, embedded, preset):
    text = "Blizzard and hailstorm warnings: snowdrifts and sleet are forecast."
    new = [Document("w1", text, ("Weather",))]
    tuned = tune(
        store,
        preset,
        new,
        merge_topics=[
            (str(store.manifest(preset).topics[0].id), str(store.manifest(preset).topics[-1].id))
        ],
    )
    assert embedded == [text]
    assert Engine.open(store, tuned).infer([text])[0].label == "Weather"


@pytest.mark.parametrize("preset", PRESETS)
def test_a_keyword_takes_hold(store, preset):
    travel = next(t for t in store.manifest(preset).topics if t.label == "Travel")
    tuned = tune(store, preset, add_keywords=[(travel.name, ("butter",))])
    assert Engine.open(store, tuned).infer(["butter"])[0].label == "Travel"


def test_a_removed_document_leaves_no_vector(store, sample):
    def keys(reference):
        folder = store.checkpoint(store.manifest(reference)).path
        return set(map(bytes, read_arrays(folder / "sentence_vectors.safetensors")["keys"]))

    before, after = keys("default"), keys(tune(store, "default", remove_documents=[sample[0].id]))
    assert (len(before - after), after - before) == (1, set())


@pytest.mark.parametrize("same_encoder", [True, False])
def test_a_retrain_reuses_only_its_own_encoders_vectors(
    store, sample, bert, tmp_path, embedded, same_encoder
):
    encoder = bert if same_encoder else save_transformer(tmp_path / "other", sample, seed=1)
    corpus = [replace(sample[0], text=CAKE), *sample[1:]]
    settings = TrainSettings(backbone="ctm", sentence_encoder=encoder, epochs=1)
    train(corpus, "default", store, settings, device="cpu")
    texts = {d.text for d in corpus}
    assert texts & set(embedded) == ({CAKE} if same_encoder else texts)


@pytest.mark.parametrize(
    ("kind", "by_first"), [("bert", True), ("mpnet", False), ("xlm-roberta", False)]
)
def test_the_exported_encoder_pools_as_the_model_says(tmp_path, sample, kind, by_first):
    source = save_transformer(tmp_path / kind, sample, kind)
    (pooling := tmp_path / kind / "1_Pooling").mkdir()
    (pooling / "config.json").write_text(json.dumps({"pooling_mode_cls_token": by_first}))
    export_sentence_encoder(source, tmp_path)
    assert [entry.version for entry in onnx.load(tmp_path / MODEL_FILE).opset_import] == [17]

    ids = transformers.BertTokenizer.from_pretrained(source)(CAKE, return_tensors="pt").input_ids
    [states] = transformers.AutoModel.from_pretrained(source)(ids).last_hidden_state.detach()
    expected = torch.nn.functional.normalize(states[0] if by_first else states.mean(0), dim=0)
    [vector] = SentenceEncoder(tmp_path, "cpu").embed([CAKE])
    assert vector == pytest.approx(expected.numpy(), abs=1e-5)


@pytest.mark.parametrize("missing", ["*", "model.safetensors", "tokenizer*"])
def test_an_incomplete_encoder_is_a_clear_error(bert, sample, tmp_path, missing):
    source = shutil.copytree(bert, tmp_path / "source", ignore=shutil.ignore_patterns(missing))
    settings = TrainSettings(backbone="ctm", sentence_encoder=str(source))
    with pytest.raises(NotReady, match=r"as a sentence encoder\. Give --sentence-encoder"):
        train(sample, "m", Store(tmp_path / "store", create=True), settings, device="cpu")


def test_the_flag_needs_the_backbone():
    with pytest.raises(InvalidInput, match="--sentence-encoder needs --backbone ctm"):
        TrainSettings(sentence_encoder="some/model")


@pytest.mark.slow
def test_the_default_encoder_from_training_to_a_served_fine_tune(tmp_path):
    store = tmp_path / "store"
    done = topicserve("train", SAMPLE, "--name", "news", "--store", store, "--backbone", "ctm")
    assert done.returncode == 0, done.stderr
    # The sample has neither word, so only the sentence encoder can tell these apart.
    texts = ["The tiramisu and the gnocchi", "The quarterback and the linebacker"]
    with (
        Server(
            store, worker="normal", env={"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
        ) as server,
        TopicClient(server.address) as client,
    ):
        assert [d.label for d in client.infer_topics("news", texts)] == ["Food", "Sports"]
        job = client.fine_tune("news", documents=[{"text": texts[0], "labels": ["Travel"]}])
        [corrected] = client.infer_topics(f"news@{job.wait().version}", texts[:1])
        assert corrected.label == "Travel"


def test_an_interrupted_embedding_is_not_redone(tmp_path, sample, bert, embedded, monkeypatch):
    monkeypatch.setattr("topicserve_trainer.training.resume._SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr("topicserve_trainer.data.shards._MAX_DOCUMENTS", 150)
    store = Store(tmp_path, create=True)
    settings = TrainSettings(backbone="ctm", sentence_encoder=str(bert), epochs=3)

    def stop(stage, done):
        if stage == "Preparing the model":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(sample, "news", store, settings, device="cpu", progress=stop)
    before = set(embedded)
    embedded.clear()
    train(sample, "news", store, settings, device="cpu")
    texts = {document.text for document in sample}
    assert before & texts
    assert set(embedded) & texts == texts - before
