"""Two replicas and a worker on one S3 store and one PostgreSQL, with the SDK balancing."""

from contextlib import ExitStack
from functools import partial

import pytest

from tests.programs import background
from tests.support import COMMAND, Server, free_ports, republish, topicserve, wait_until
from tests.traffic import Traffic
from topicserve_client import TopicClient, UnavailableError
from topicserve_core.store.store import Store

pytestmark = pytest.mark.faults

TOKEN = "dummy-token"
CORRECTION = {"text": "The curling team swept the stones to victory", "labels": ["Sports"]}


class Cluster:
    def __init__(self, url, jobs_url, folder, stack):
        self.url, self._jobs_url, self._folder, self._stack = url, jobs_url, folder, stack
        self._ports = free_ports(2)
        self.replicas = [None, None]
        for index in (0, 1):
            self.start(index)
        addresses = [replica.address for replica in self.replicas]
        self.client, *self.clients = (
            stack.enter_context(TopicClient(target, token=TOKEN, timeout=60))
            for target in (f"ipv4:{','.join(addresses)}", *addresses)
        )

    def start(self, index):
        flags = ("--jobs-url", self._jobs_url, "--admin-tokens", TOKEN)
        server = Server(self._folder / "logs", *flags, port=self._ports[index], url=self.url)
        self.replicas[index] = self._stack.enter_context(server)

    def start_worker(self):
        flags = ("--store", self.url, "--jobs-url", self._jobs_url, "--worker-priority", "normal")
        self._stack.enter_context(background(COMMAND, "worker", *flags))

    def traffic(self):
        """Small calls, calls that span many requests, and author searches."""
        calls = [partial(answer, self.client, count) for count in (1, 1, 16, 600)]
        return Traffic(*calls, lambda: self.client.similar_authors("news", text="flu").version)

    def wait_until_both_answer(self):
        for replica in self.replicas:
            answered = partial(replica.metric, "topicserve_documents_total")
            before = answered()
            wait_until(lambda: answered() > before)  # noqa: B023


def answer(client, count=1):
    results = client.infer_topics("news", ["hockey"] * count)
    assert [result.label for result in results] == ["Sports"] * count
    [version] = {result.version for result in results}
    return version


@pytest.fixture
def cluster(s3_url, postgres, trained_store, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    republish(Store(trained_store), "news", "news", into=Store(s3_url))
    with ExitStack() as stack:
        yield Cluster(s3_url, postgres.new_url(), tmp_path, stack)


def test_a_rolling_restart_and_a_kill_lose_no_call(cluster):
    with cluster.traffic() as traffic:
        cluster.wait_until_both_answer()
        for index in (0, 1):
            assert cluster.replicas[index].stop() == 0
            cluster.start(index)
            cluster.wait_until_both_answer()
        cluster.replicas[0].process.kill()
        traffic.goes_on(10)
        cluster.start(0)
        cluster.wait_until_both_answer()
    print(f"{traffic.outcomes.total():,} calls")


def test_a_fine_tune_sent_to_one_is_served_by_both(cluster):
    cluster.start_worker()
    one, other = cluster.clients
    with cluster.traffic() as traffic:
        result = one.fine_tune("news", documents=[CORRECTION]).wait(timeout=200)
        assert (result.version, result.live, answer(one)) == (2, True, 2)
        wait_until(lambda: answer(other) == 2)
        assert other.infer_topics("news", [CORRECTION])[0].label == "Sports"

        # A job does not need the replica that took it.
        job = one.fine_tune("news", add_keywords={"Sports": ["goalkeeper"]})
        cluster.replicas[0].process.kill()
        assert cluster.client.get_job(job.id).wait(timeout=200).version == 3
        assert "goalkeeper" in other.get_topic("news@3", "Sports").keywords
        traffic.goes_on()
    assert {1, 2} <= set(traffic.outcomes)


def test_serving_goes_on_while_the_store_or_the_job_database_is_down(cluster, seaweed, postgres):
    def each(metric):
        return [replica.metric(metric) for replica in cluster.replicas]

    republish(Store(cluster.url), "news", "news")
    with cluster.traffic() as traffic:
        with seaweed.frozen():
            listing = topicserve("models", "list", "--store", cluster.url)
            assert listing.stderr.startswith(f"Error: The store {cluster.url} failed")
            with pytest.raises(UnavailableError, match="The store"):
                cluster.client.promote("news")
            wait_until(lambda: each("topicserve_store_up") == [0, 0])
            traffic.goes_on(10)
        cluster.client.promote("news")
        wait_until(lambda: list(map(answer, cluster.clients)) == [2, 2])
        wait_until(lambda: each("topicserve_store_up") == [1, 1])

        postgres.stop()
        try:
            with pytest.raises(UnavailableError, match="The job database"):
                cluster.client.fine_tune("news", documents=[CORRECTION])
            wait_until(lambda: all(each("topicserve_job_database_failures_total")))
            traffic.goes_on(10)
        finally:
            postgres.start()
        assert cluster.client.fine_tune("news", documents=[CORRECTION]).state == "queued"
    print(f"{traffic.outcomes.total():,} calls")
