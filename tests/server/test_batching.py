import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from topicserve_core.engine import Engine, Options
from topicserve_core.errors import Overloaded
from topicserve_core.store.store import Store
from topicserve_server.batching import Batcher, text_cost
from topicserve_server.registry import Served
from topicserve_server.telemetry.model_health import ModelHealth

LARGE = ["recipe " * 100] * 2_000


@pytest.fixture(scope="module")
def start(trained_store):
    store = Store(trained_store)
    manifest = store.manifest("news")
    served = Served(manifest, Engine.open(store, "news"), ModelHealth(manifest))

    def start(batcher, texts, deliver=None, **options):
        results = []
        costs = list(map(text_cost, texts))
        call = batcher.infer(served, texts, costs, Options(**options), deliver or results.extend)
        return asyncio.ensure_future(call), results

    return start


def new_batcher(max_wait=60, in_thread=False):
    return Batcher(48_000, max_wait, lambda _: asyncio.sleep(0), in_thread=in_thread)


@pytest.mark.parametrize("in_thread", [False, True])
def test_smaller_calls_overtake_a_large_one(start, in_thread):
    async def run():
        batcher = new_batcher(in_thread=in_thread)
        large, large_results = start(batcher, LARGE)
        medium, medium_results = start(batcher, ["hockey " * 100] * 100)
        small, small_results = start(batcher, ["hockey"])
        await small
        assert len(medium_results) < 100
        await medium
        assert {result.label for result in small_results + medium_results} == {"Sports"}
        assert len(large_results) < 500
        await large
        assert [result.label for result in large_results] == ["Food"] * 2_000

    asyncio.run(run())


def test_a_full_queue_sheds_large_calls_and_a_cancelled_one_makes_room(start):
    async def run():
        batcher = new_batcher(max_wait=0)
        large, results = start(batcher, LARGE)
        await start(batcher, ["hockey"])[0]
        with pytest.raises(Overloaded):
            await start(batcher, LARGE)[0]
        large.cancel()
        await asyncio.wait([large])
        assert batcher.queued_documents() == 0
        answered = len(results)
        await start(batcher, LARGE[:200])[0]
        assert len(results) == answered < 2_000
        assert batcher.queued_documents() == 0

    asyncio.run(run())


def test_a_cancelled_call_is_not_counted_while_it_waits_for_its_turn(start):
    async def run():
        batcher = new_batcher()
        calls = [start(batcher, LARGE) for _ in range(8)]
        first, results = calls[0]
        while not results:
            await asyncio.sleep(0)
        first.cancel()
        await asyncio.wait([first])
        assert batcher.queued_documents() == sum(2_000 - len(done) for _, done in calls[1:])

    asyncio.run(run())


def test_costly_answers_make_smaller_batches(start):
    async def largest(**options):
        batches = []
        await start(new_batcher(), ["hockey"] * 400, batches.append, **options)[0]
        return max(map(len, batches))

    usual, every_topic = asyncio.run(largest()), asyncio.run(largest(top_k=None))
    assert usual > every_topic > 5 * asyncio.run(largest(explain=True))


def test_batches_run_while_the_loops_threads_wait_for_the_store(start):
    async def run():
        loop, store = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        waiting = loop.run_in_executor(None, store.wait, 20)
        await start(new_batcher(in_thread=True), ["hockey"])[0]
        store.set()
        assert await waiting

    asyncio.run(run())
