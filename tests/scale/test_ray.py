"""`--ray` gives the very output of one process, whatever happens to the workers."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.scale.ray_cluster import RayCluster, can_isolate
from tests.support import SAMPLE, free_ports, topicserve, wait_until
from topicserve_core.errors import InvalidInput, Unavailable
from topicserve_core.store.store import Store
from topicserve_core.system.cluster import mapper_for

ENDLESS = """
import itertools, sys
from topicserve_core.system.cluster import mapper_for
from topicserve_core.errors import InvalidInput

def double(number):
    if number == 3:
        raise InvalidInput("No 3.")
    return 2 * number

parts = itertools.count()
with mapper_for(sys.argv[1]) as mapper:
    results = []
    try:
        for result in mapper(double, parts):
            results.append(result)
    except InvalidInput as error:
        said = str(error)
print(results, said, next(parts), "ray.data" in sys.modules)
"""


@pytest.fixture(scope="module")
def cluster():
    pytest.importorskip("ray")
    if not can_isolate():
        pytest.skip(
            "The cluster needs a network namespace of its own, and unshare cannot make one."
        )
    with RayCluster() as running:
        yield running


@pytest.fixture(scope="module")
def tagged(trained_store, corpus):
    return topicserve("infer", "news", corpus, "--store", trained_store, check=True).stdout


def output_of(process):
    output, said = process.communicate(timeout=850)
    assert process.returncode == 0, said.decode()
    return output.decode()


def test_a_bad_address_is_refused_at_once():
    with pytest.raises(InvalidInput, match="HOST:PORT"), mapper_for("ray://127.0.0.1:10001"):
        pass
    [port] = free_ports(1)
    with pytest.raises(Unavailable, match="No Ray cluster"), mapper_for(f"127.0.0.1:{port}"):
        pass


@pytest.mark.faults
@pytest.mark.timeout(900)
def test_infer_gives_the_same_rows(cluster, trained_store):
    command = ("infer", "news", SAMPLE, "--store", trained_store, "--explain")
    assert output_of(cluster.topicserve(*command)) == topicserve(*command, check=True).stdout


@pytest.mark.faults
@pytest.mark.timeout(900)
def test_few_parts_are_read_ahead_and_our_errors_come_back_as_they_are(cluster):
    process = cluster.run(sys.executable, "-c", ENDLESS, cluster.address)
    assert output_of(process) == "[0, 2, 4] No 3. 12 False\n"  # 4 ahead for each of two cores.


@pytest.mark.faults
@pytest.mark.timeout(900)
def test_train_gives_the_same_model_though_a_worker_is_killed(cluster, corpus, tmp_path):
    command = ("train", corpus, "--store", tmp_path, "--epochs", 1, "--name")
    process = cluster.topicserve(*command, "ray")
    wait_until(cluster.busy_worker, 400).kill()
    output_of(process)
    topicserve(*command, "local", check=True)
    on_ray, local = (Store(tmp_path).manifest(name) for name in ("ray", "local"))
    assert on_ray.bundle.checksums == local.bundle.checksums
    assert on_ray.checkpoint.checksums == local.checkpoint.checksums


@pytest.mark.faults
@pytest.mark.timeout(900)
@pytest.mark.parametrize("victim", ["worker", "node"])  # The node is last: it does not come back.
def test_infer_outlives_a_kill(cluster, trained_store, corpus, tagged, victim):
    process = cluster.topicserve("infer", "news", corpus, "--store", trained_store)
    with ThreadPoolExecutor(1) as reader:
        output = reader.submit(output_of, process)
        worker = wait_until(cluster.busy_worker, 400)
        cluster.kill(worker if victim == "worker" else cluster.second_node)
        assert output.result().splitlines() == tagged.splitlines()
