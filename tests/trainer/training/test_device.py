"""The probes of CUDA. Where there is no GPU, the libraries are made to claim one."""

import os

import onnxruntime
import pytest
import torch

from tests.support import SAMPLE, SAMPLE_SEEDS, topicserve
from tests.trainer.fantom.test_ctm import save_transformer
from topicserve_core.errors import NotReady
from topicserve_core.inference.runtime import choose_device, onnxruntime_cuda_problem
from topicserve_trainer.nn.sentences.cache import SentenceCache
from topicserve_trainer.training.device import choose_training_device

CUDA = "CUDAExecutionProvider"
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
with_cpu_extra = pytest.mark.skipif(onnxruntime.get_device() != "CPU", reason="needs the cpu extra")


@pytest.fixture
def claimed_by_onnxruntime(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA])
    onnxruntime_cuda_problem.cache_clear()
    yield
    onnxruntime_cuda_problem.cache_clear()


@without_gpu
def test_torch_is_not_trusted_until_an_operation_has_run(monkeypatch, caplog):
    assert choose_training_device("auto").type == "cpu"
    assert not caplog.text
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert choose_training_device("auto").type == "cpu"
    assert f"Using the CPU, since torch {torch.__version__} cannot run on this GPU" in caplog.text
    with pytest.raises(NotReady, match=r"--device cuda cannot be used: .* on this GPU: \w+"):
        choose_training_device("cuda")


def test_onnxruntime_is_not_trusted_until_a_session_has_run(
    claimed_by_onnxruntime, monkeypatch, caplog
):
    class WithoutKernels(onnxruntime.InferenceSession):
        def __init__(self, model, *_, **__):
            super().__init__(model, providers=["CPUExecutionProvider"])

        def get_providers(self):
            return [CUDA]

        def run(self, *arguments):
            super().run(*arguments)
            raise RuntimeError("no kernel image")

    monkeypatch.setattr(onnxruntime, "InferenceSession", WithoutKernels)
    assert choose_device("auto") == ("cpu", "CUDA did not start: no kernel image")
    assert "Using the CPU, since CUDA did not start: no kernel image" in caplog.text
    with pytest.raises(NotReady, match=r"--device cuda cannot be used: .*no kernel image"):
        choose_device("cuda")


@with_cpu_extra
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_missing_libraries_are_not_named_among_the_results(
    claimed_by_onnxruntime, monkeypatch, capfd
):
    monkeypatch.setattr(onnxruntime, "cuda_version", "99.0")
    assert choose_device("auto")[0] == "cpu"
    printed = capfd.readouterr()
    assert printed.out == ""
    assert "Failed to load libcublas.so.99" in printed.err


@with_cpu_extra
def test_sentences_are_never_embedded_on_the_cpu_in_the_name_of_cuda(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda *shape, device: torch.zeros(shape))
    assert choose_training_device("cuda").type == "cuda"
    assert choose_training_device("auto", reads_sentences=True).type == "cpu"
    assert "the ctm backbone" in caplog.text
    with pytest.raises(NotReady, match=r"the ctm backbone .* gpu extra"):
        choose_training_device("cuda", reads_sentences=True)
    with pytest.raises(NotReady, match="gpu extra"):
        SentenceCache(tmp_path, torch.device("cuda"))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")
def test_a_gpu_with_no_kernels_is_passed_over(tmp_path):
    # The driver then ignores the compiled kernels, and may not compile others.
    env = os.environ | {"CUDA_FORCE_PTX_JIT": "1", "CUDA_DISABLE_PTX_JIT": "1"}
    trained = topicserve("train", SAMPLE, "--name", "news", "--store", tmp_path, env=env)
    assert "Trained on cpu" in trained.stdout
    assert "cannot run on this GPU" in trained.stderr
    inferred = topicserve("infer", "news", SAMPLE, "--store", tmp_path, env=env)
    assert inferred.returncode == 0, inferred.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("kind", ["s2vntm", "ctm"])
def test_cuda_trains_and_runs_s2vntm_and_ctm(kind, preset, sample, tmp_path):
    if problem := onnxruntime_cuda_problem():
        pytest.skip(f"no GPU: {problem}")
    flags = ["--seeds", SAMPLE_SEEDS]
    if kind == "ctm":
        flags = ["--backbone", "ctm", "--sentence-encoder", save_transformer(tmp_path, sample)]
    store = "--store", tmp_path / "store"
    flags += ["--preset", preset, "--epochs", 5, *store]
    trained = topicserve("train", SAMPLE, "--name", "news", *flags)
    assert "Trained on cuda" in trained.stdout, trained.stderr
    checked = topicserve("check-gpu", "news", SAMPLE, *store)
    assert checked.returncode == 0, checked.stderr
