"""An interrupted training carries on, and ends with the very model that it would have made."""

import os
import re
import signal
import subprocess
import time
from dataclasses import replace

import pytest

from tests.support import COMMAND, SAMPLE, SAMPLE_SEEDS, topicserve, wait_until
from topicserve_core.store.store import Store
from topicserve_trainer.config.seeds import read_seeds
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.train import train
from topicserve_trainer.training import resume


@pytest.fixture(autouse=True)
def saves_often(monkeypatch):
    monkeypatch.setattr(resume, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(resume, "_SHARE_SAVING", 0.5)


def interrupt(documents, store, settings, **options):
    def stop_halfway(stage, done):
        if stage.startswith("Training") and done > 0.55:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(documents, "news", store, settings, device="cpu", progress=stop_halfway, **options)


def finish(documents, store, settings, name="news", **options):
    """The manifest, and the stages that led to it."""
    stages = []
    trained = train(
        documents,
        name,
        store,
        settings,
        device="cpu",
        progress=lambda stage, _: stages.append(stage),
        **options,
    )
    return trained.manifest, "\n".join(stages)


def assert_same_model(one, other):
    assert one.bundle.checksums == other.bundle.checksums
    assert one.checkpoint.checksums == other.checkpoint.checksums
    assert (one.topics, one.history) == (other.topics, other.history)


def slow(**settings):
    return pytest.param(settings, marks=pytest.mark.slow)


@pytest.mark.parametrize("shards", ["one", "several"])
@pytest.mark.parametrize(
    "chosen",
    [
        {"topics": 12},
        slow(kind="s2vntm"),
        slow(kind="s2vntm", preset="paper"),
        slow(preset="paper"),
        *(slow(backbone=backbone) for backbone in ("etm", "ecrtm", "scholar")),
    ],
)
def test_a_resumed_training_gives_the_same_model(sample, empty_store, chosen, shards, request):
    if shards == "several":
        request.getfixturevalue("small_memory")
    documents = [replace(d, labels=()) if row % 3 else d for row, d in enumerate(sample)]
    settings = TrainSettings(epochs=8, **chosen)
    seeded = read_seeds(SAMPLE_SEEDS) if settings.kind == "s2vntm" else []
    straight, _ = finish(documents, empty_store, settings, "straight", seeded=seeded)

    interrupt(documents, empty_store, settings, seeded=seeded)
    assert empty_store.versions("news") == []
    resumed, stages = finish(documents, empty_store, settings, seeded=seeded)
    assert "resumed at step" in stages
    assert "Analysing" not in stages
    assert_same_model(resumed, straight)
    assert not (empty_store.objects.root / ".unfinished").exists()


def test_another_corpus_does_not_resume_and_a_damaged_state_is_passed_over(sample, empty_store):
    settings, documents = TrainSettings(epochs=4), sample[::2]
    interrupt(documents, empty_store, settings)
    documents[0] = replace(documents[0], labels=documents[-1].labels)
    interrupt(documents, empty_store, settings)
    for state in (empty_store.objects.root / ".unfinished" / "news").glob("*.pt"):
        state.write_bytes(state.read_bytes()[:1_000])
    resumed, stages = finish(documents, empty_store, settings)
    assert "resumed at step" not in stages
    assert_same_model(resumed, finish(documents, empty_store, settings, "straight")[0])

    interrupt(sample[:200], empty_store, settings)
    assert "esum" not in finish(sample[:201], empty_store, settings)[1]


def test_two_trainings_of_one_name_do_not_share_a_folder(empty_store):
    with resume.resumable(empty_store, "news", "first") as first:
        first.mark_analysed()
        with resume.resumable(empty_store, "news", "second") as second:
            assert not second.is_analysed
        assert first.is_analysed


@pytest.mark.slow
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_the_command_resumes(tmp_path, sent):
    def command(store):
        flags = ["--epochs", "100"]
        return ["train", str(SAMPLE), "--name", "news", "--store", str(tmp_path / store), *flags]

    # A job in the background inherits a SIGINT that is ignored.
    interruptible = ["env", "--default-signal=INT", COMMAND, *command("resumed")]
    with subprocess.Popen(interruptible, stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if line.startswith(b"Training"))
        os.kill(process.pid, signal.SIGSTOP)
        time.sleep(5)  # Until a save is due.
        os.kill(process.pid, signal.SIGCONT)
        state = tmp_path / "resumed" / ".unfinished" / "news" / "fold-0.pt"
        wait_until(lambda: state.exists() or process.poll() is not None, 200)
        os.kill(process.pid, sent)
        said = process.communicate()[1].decode()
    assert process.returncode in (130, -signal.SIGKILL)
    assert "Traceback" not in said
    assert ("same command" in said) == (sent == signal.SIGINT)

    assert re.search("resumed at step [1-9]", topicserve(*command("resumed"), check=True).stderr)
    topicserve(*command("straight"), check=True)
    assert_same_model(*(Store(tmp_path / s).manifest("news") for s in ("resumed", "straight")))
