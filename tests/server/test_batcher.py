import asyncio

import pytest

from topicserve_core.engine import Engine, Options
from topicserve_core.errors import Unavailable
from topicserve_core.store.store import Store
from topicserve_server.batcher import Batcher


@pytest.fixture(scope="module")
def engine(trained_store):
    return Engine.open(Store(trained_store), "news")


def start(batcher, engine, texts):
    results = []
    return asyncio.ensure_future(batcher.infer(engine, texts, Options(), results.extend)), results


def test_a_small_call_overtakes_a_large_one(engine):
    async def run():
        batcher = Batcher()
        large, large_results = start(batcher, engine, ["recipe " * 100] * 2_000)
        small, small_results = start(batcher, engine, ["hockey"])
        await small
        assert small_results[0].label == "Sports"
        assert len(large_results) < 500
        await large
        assert [result.label for result in large_results] == ["Food"] * 2_000

    asyncio.run(run())


def test_a_cancelled_call_is_dropped_and_a_full_queue_sheds(engine):
    async def run():
        batcher = Batcher(queue_cost=1_000_000)
        large, results = start(batcher, engine, ["recipe " * 100] * 2_000)
        with pytest.raises(Unavailable):
            await start(batcher, engine, ["hockey"])[0]
        large.cancel()
        await asyncio.wait([large])
        answered = len(results)
        for _ in range(3):
            await start(batcher, engine, ["hockey"])[0]
        assert len(results) == answered < 2_000

    asyncio.run(run())
