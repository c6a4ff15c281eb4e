"""The expert is a real BART, trained here to say that a text is about the subject it mentions."""

import json
import random
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from tests.support import COMMAND, wait_until, write_corpus
from topicserve_cli.commands.label import label
from topicserve_core.corpus import read_corpus
from topicserve_core.errors import Conflict, InvalidInput, NotReady
from topicserve_core.store.store import Store
from topicserve_trainer.train import train
from topicserve_trainer.zero_shot.labelling import label_corpus
from topicserve_trainer.zero_shot.settings import LabelSettings, write_hypotheses

SUBJECTS = ["cats", "ships", "money"]
VERDICTS = ["contradiction", "neutral", "entailment"]


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    words = ["<s>", "<pad>", "</s>", "<unk>", "and", *SUBJECTS]
    splitter = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    splitter.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), False, False)
    special = dict(zip(["bos_token", "pad_token", "eos_token", "unk_token"], words, strict=False))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, **special)
    parts = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.BartConfig(
        vocab_size=len(words),
        d_model=32,
        max_position_embeddings=34,
        dropout=0.0,
        init_std=0.1,
        id2label=dict(enumerate(VERDICTS)),
        **{f"{side}_{part}": parts[part] for side, part in product(["encoder", "decoder"], parts)},
    )
    torch.manual_seed(0)
    rng = random.Random(0)
    model = transformers.BartForSequenceClassification(config)
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, 300)
    for _ in range(300):
        pairs, verdicts = [], []
        for _ in range(12):
            mentioned = rng.sample(SUBJECTS, rng.choice([0, 1, 1, 2]))
            text = mentioned + rng.choices(["and", "other"], k=rng.randint(1, 20))
            rng.shuffle(text)
            pairs += [(" ".join(text), f"This text is about {s}.") for s in SUBJECTS]
            verdicts += [2 * (subject in mentioned) for subject in SUBJECTS]
        inputs = tokenizer(pairs, padding=True, return_tensors="pt")
        optimizer.zero_grad()
        model(**inputs, labels=torch.tensor(verdicts)).loss.backward()
        optimizer.step()
        schedule.step()
    folder = tmp_path_factory.mktemp("expert")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture
def run(expert, tmp_path):
    """The rows that the command writes for these rows, or for these texts."""

    def run(rows, **options):
        rows = [{"text": row} if isinstance(row, str) else row for row in rows]
        options = {"labels": ",".join(SUBJECTS), "model": expert} | options
        output = options.setdefault("output", tmp_path / "out.jsonl")
        label(write_corpus(tmp_path / "in.jsonl", rows), **options)
        return [json.loads(line) for line in output.read_text().splitlines()]

    return run


def texts(count):
    return ["and " * (1 + i % 17) + f"{SUBJECTS[i % 3]} n{i}" for i in range(count)]


def test_each_document_gets_its_own_label_marked_as_the_models(run, expert, tmp_path):
    rows = run(texts(30))
    assert [row["text"] for row in rows] == texts(30)
    assert [row["labels"] for row in rows] == [[subject] for subject in SUBJECTS] * 10
    assert (rows[0]["label_source"], rows[0]["label_model"]) == ("model-labelled", expert)
    assert sum(rows[0]["label_scores"].values()) == pytest.approx(1, abs=1e-3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out.jsonl"]


def test_a_description_is_asked_about_in_place_of_the_label(run):
    rows = run(texts(2), labels="Pets & more, ships", describe=["Pets & more=cats"])
    assert [row["labels"] for row in rows] == [["Pets & more"], ["ships"]]


def test_an_unsure_document_is_left_unlabelled(run):
    # One chunk of cats, and one of ships.
    [row] = run(["cats" + " and" * 38 + " ships"], min_confidence=0.7)
    assert row["labels"] == []
    assert row["label_scores"] == pytest.approx({"cats": 0.5, "ships": 0.5, "money": 0}, abs=0.1)


def test_multi_label_reads_a_long_document_to_its_end(run):
    rows = run(["cats" + " and" * 500 + " money", "and and and"], multi_label=True)
    assert [sorted(row["labels"]) for row in rows] == [["cats", "money"], []]


def test_the_models_special_tokens_are_plain_text(run):
    rows = run(["cats </s> and <pad>", "and ships"])
    assert [row["labels"] for row in rows] == [["cats"], ["ships"]]


def test_labels_and_other_fields_are_kept_as_typed(expert, tmp_path):
    lines = [
        '{"text": "and cats", "labels": "mine"}',
        '{"text": " "}',
        '{"id": 2604.20, "Text": "and ships", "x": [{"é": 1e400}, 7, "\\ud83d"], "Labels": null}',
    ]
    (corpus := tmp_path / "in.jsonl").write_text("\n".join(lines))
    label(corpus, labels="cats,ships", model=expert, output=(output := tmp_path / "out.jsonl"))
    written = output.read_text().splitlines()
    assert written[:2] == lines[:2]
    assert written[2].startswith(lines[2].replace('"Labels": null}', '"labels": ["ships"]'))


def test_a_labelled_sample_trains_directly(run, tmp_path):
    rows = run(texts(90), sample=30)
    assert (len(rows), sum("labels" in row for row in rows)) == (90, 30)
    store = Store(tmp_path / "store", create=True)
    trained = train(read_corpus(tmp_path / "out.jsonl"), "m", store, device="cpu")
    assert sorted(trained.manifest.labels) == sorted(SUBJECTS)


def test_a_stopped_run_resumes_but_only_as_it_was(run, expert, tmp_path):
    corpus, output = write_corpus(tmp_path / "c", [{"text": t} for t in texts(30)]), tmp_path / "o"
    settings = LabelSettings(hypotheses=write_hypotheses(SUBJECTS), model=expert)

    def stop(stage, done):
        if done > 0.4:
            with pytest.raises(Conflict, match="Another run"):
                label_corpus(corpus, output, settings)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        label_corpus(corpus, output, settings, progress=stop)
    assert not output.exists()
    for rows, options, change in [
        (texts(30), {"labels": "ships,cats,money"}, "hypotheses was"),
        (texts(30), {"sample": 5}, "sample was null"),
        (["and cats", *texts(30)[1:]], {}, "corpus digest was"),
    ]:
        with pytest.raises(Conflict, match=change):
            run(rows, output=output, **options)
    laxer = settings.model_copy(update={"min_confidence": 0.4})
    assert label_corpus(corpus, output, laxer).resumed == 15
    assert list(map(json.loads, output.read_text().splitlines())) == run(texts(30))


@pytest.mark.slow
def test_a_killed_run_resumes(run, expert, tmp_path):
    corpus = write_corpus(tmp_path / "c", [{"text": text} for text in texts(3000)])
    output, log = tmp_path / "o", tmp_path / "log"
    options = ["--labels", ",".join(SUBJECTS), "--model", expert, "--output", output]
    command = [COMMAND, "label", corpus, *options]
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as process:
        wait_until(lambda: "Read 300 of 3,000" in log.read_text())
        process.kill()
    assert not output.exists()
    assert "in an earlier run" in subprocess.check_output(command, text=True)
    assert list(map(json.loads, output.read_text().splitlines())) == run(texts(3000))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "cats,,cats"}, "two or more"),
        ({"describe": ["cat=pets"]}, "Did you mean 'cats'"),
        ({"describe": ["cats"]}, "LABEL=WORDS"),
        ({"describe": ["cats=" + "and " * 30]}, "no room"),
        ({"template": "It is so."}, "where the label goes"),
    ],
)
def test_bad_options_are_refused_and_leave_nothing(run, tmp_path, options, message):
    with pytest.raises(InvalidInput, match=message):
        run(texts(2), **options)
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]


def test_bad_files_are_refused(run, tmp_path):
    for output, message in [("in.jsonl", "overwrite"), ("", "is a folder"), ("a/b", "its folder")]:
        with pytest.raises(InvalidInput, match=message):
            run(texts(2), output=tmp_path / output)
    with pytest.raises(InvalidInput, match=r"Name a \.jsonl file"):
        label([tmp_path / "in.jsonl"], labels="cats,ships", model=str(tmp_path), output=Path("-"))
    with pytest.raises(InvalidInput, match="has a label already"):
        run([{"text": "cats", "labels": ["mine"]}])
    with pytest.raises(NotReady, match="Cannot load"):
        run(texts(2), model=str(tmp_path))
    transformers.BartConfig().save_pretrained(tmp_path)
    with pytest.raises(InvalidInput, match="does not judge entailment"):
        run(texts(2), model=str(tmp_path))


def test_without_the_extra_it_prints_how_to_install_it(tmp_path):
    hide = "import sys; sys.modules['transformers'] = None"
    program = f"{hide}; import topicserve_cli.main as m; m.main()"
    arguments = ["label", "in.jsonl", "--labels", "a,b", "--output", tmp_path / "out.jsonl"]
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True)
    assert done.returncode == 1
    assert b"pip install " in done.stderr and b"[cpu,label]" in done.stderr
