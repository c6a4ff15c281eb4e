"""Analysis in forked processes. It goes through the command, since gRPC is loaded here."""

import os
import subprocess

import psutil
import pytest

from tests.support import COMMAND, wait_until
from topicserve_core.store.store import Store
from topicserve_core.system.cores import usable_cores

pytestmark = [pytest.mark.slow, pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")]


def start(corpus, store, name, prefix=(), threads=1):
    command = [*prefix, COMMAND, "train", corpus, "--name", name, "--store", store, "--epochs", "1"]
    env = os.environ | {"OMP_NUM_THREADS": str(threads)}
    return psutil.Popen([*command, "--topics", "12"], env=env, stderr=subprocess.PIPE, text=True)


def workers_of(process):
    return wait_until(lambda: len(found := process.children()) > 1 and found, 200)


def model(process, store, name):
    said = process.communicate()[1]
    assert process.returncode == 0, said
    return Store(store).manifest(name).bundle.checksums


def test_one_core_and_all_give_the_same_model(corpus, tmp_path):
    forked = start(corpus, tmp_path, "all")
    workers_of(forked)
    expected = model(forked, tmp_path, "all")
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    assert model(start(corpus, tmp_path, "one", one_core), tmp_path, "one") == expected


def test_threads_do_not_race(corpus, tmp_path):
    first, second = (model(start(corpus, tmp_path, n, threads=2), tmp_path, n) for n in "ab")
    assert first == second


def test_workers_end_with_a_killed_command(corpus, tmp_path):
    process = start(corpus, tmp_path, "news")
    workers_of(process)
    process.kill()
    process.communicate(timeout=30)  # The workers hold its standard error open.


def test_a_killed_worker_is_a_clear_error(corpus, tmp_path):
    process = start(corpus, tmp_path, "news")
    workers_of(process)[0].kill()
    said = process.communicate()[1]
    assert (process.returncode, "was killed" in said, "Traceback" in said) == (1, True, False)
