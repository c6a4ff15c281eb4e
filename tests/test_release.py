"""Installs the project as a newcomer would: the client first, then each extra that it asks for."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests import support
from tests.support import ROOT, SAMPLE, Server, topicserve

pytestmark = [pytest.mark.slow, pytest.mark.release, pytest.mark.timeout(1_500)]

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST = [requirement.replace(">=", "==") for requirement in PROJECT["dependencies"]]
CALLS = """
import sys
from topicserve_client import NotFoundError, TopicClient

with TopicClient(sys.argv[1]) as client:
    print(client.infer_topics("news", ["A hockey match"])[0].label)
    try:
        client.author_interests("news", "Ada Quilfeather")
    except NotFoundError as error:
        print(error.suggestions[0])
    if sys.argv[2:]:
        print(client.fine_tune("news", add_keywords={"Food": ["cake"]}).wait(timeout=200).version)
"""
ANSWERS = "Sports\nAda Quillfeather\n"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    copy = tmp_path_factory.mktemp("release") / "repository"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.org"
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", repository.parent, repository)
    [built] = repository.parent.glob("*.whl")
    return built


@pytest.fixture
def python(tmp_path, monkeypatch):
    """A new environment's Python. `topicserve` and `Server` then run that environment's command."""
    run(sys.executable, "-m", "venv", venv := tmp_path / "venv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setattr(support, "COMMAND", str(venv / "bin" / "topicserve"))
    yield venv / "bin" / "python"
    shutil.rmtree(venv)  # A gigabyte or more.


def packages(python):
    return dict(
        line.lower().split("==")
        for line in run(python, "-m", "pip", "list", "--format=freeze").split()
    )


def follow_advice(*arguments):
    """Run a command that lacks an extra, and then the command that it prints. Gives the extras."""
    refused = topicserve(*arguments)
    assert refused.returncode == 1 and "Traceback" not in refused.stderr, refused.stderr
    [advice] = re.findall(r"^    (.* pip install .*)$", refused.stderr, re.MULTILINE)
    run(*shlex.split(advice), "--no-compile", "-c", ROOT / "constraints.txt")
    return re.search(r"\[(.*)\]", advice)[1]


def test_the_wheel_holds_the_packages_and_the_licence_and_no_more(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    info = f"topicserve-{PROJECT['version']}.dist-info"
    layers = {f"topicserve_{name}" for name in ("cli", "client", "core", "server", "trainer")}
    assert {name.partition("/")[0] for name in names} == {"topicserve", info, *layers}
    assert {f"{info}/licenses/LICENSE", "topicserve/v1/topics.proto"} <= set(names)
    assert f"## {PROJECT['version']}" in (ROOT / "CHANGELOG.md").read_text()


def test_the_gpu_extra_brings_cublas_and_leaves_torchs_cudnn_alone(python, wheel):
    run(python, "-m", "pip", "install", "--dry-run", "--report=report.json", f"{wheel}[gpu]")
    planned = json.loads(Path("report.json").read_text())["install"]
    names = {package["metadata"]["name"].replace("_", "-") for package in planned}
    assert {"onnxruntime-gpu", "nvidia-cublas"} <= names
    assert not [name for name in names if "cudnn" in name]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_from_the_client_to_the_trainer(origin, python, wheel, repository, server, store):
    source = wheel if origin == "wheel" else f"git+file://localhost{repository}"
    run(python, "-m", "pip", "install", source, *OLDEST)
    assert not {"numpy", "spacy", "torch"} & packages(python).keys()
    assert run(python, "-c", CALLS, server.address) == ANSWERS

    models = store.objects.root
    assert follow_advice("serve", "--store", models) == "cpu"
    assert "torch" not in packages(python)
    with Server(models, worker="normal") as own:  # It does without the worker.
        assert run(python, "-c", CALLS, own.address) == ANSWERS
    for command in ("infer", "evaluate"):
        assert "Sports" in run(support.COMMAND, command, "news", SAMPLE, "--store", models)
    run(python, "-c", "from topicserve_trainer.api import load")

    train = "train", SAMPLE, "--name", "news", "--store", "new"
    assert follow_advice(*train) == "cpu,train"
    assert "news@1 is live" in run(support.COMMAND, *train)
    run(support.COMMAND, "report", "news", "--store", "new")
    with Server("new", worker="normal") as own:
        assert run(python, "-c", CALLS, own.address, "fine-tune") == ANSWERS + "2\n"
    labelling = topicserve("label", SAMPLE, "--labels", "a,b", "--output", "labelled.jsonl")
    assert "[cpu,label]" in labelling.stderr
    run(python, "-m", "pip", "check")
