"""Whether one SDK client keeps several server processes busy, and what they cost in memory."""

import time
from statistics import median

from benchmarks.harness import CORES, note, table
from benchmarks.serving import peers
from benchmarks.serving.servers import running
from benchmarks.serving.workload import Corpus
from topicserve_client import TopicClient

_WARM_UP_TEXTS = 2_048


def report(corpus: Corpus) -> None:
    rows = []
    for processes in (1, 2):
        note(f"{corpus.name}: --processes {processes}")
        rounds = [_round(corpus, processes, seed) for seed in range(corpus.effort.rounds)]
        rate, cores, busiest, client, memory = map(median, zip(*rounds, strict=True))
        figures = (
            f"{rate:,.0f}",
            f"{cores:.2f}",
            f"{busiest:.0%}",
            f"{client:.2f}",
            f"{memory:,.0f}",
        )
        rows.append([str(processes), *figures])
    header = ["documents/s", "server's cores", "busiest process's share", "client's cores", "MiB"]
    title = f"{corpus.name}: one SDK client, sharing {len(CORES)} cores with the server"
    table(title, ["`--processes`", *header], rows)


def _round(corpus: Corpus, processes: int, seed: int) -> tuple[float, ...]:
    texts = corpus.unseen(seed)
    flags = ["--processes", processes] if processes > 1 else []
    peer = peers.topicserve(corpus.store, corpus.name, *flags)
    with running(peer, CORES) as server, TopicClient(server.target) as client:
        server.wait_until_idle()  # The first process to answer may not be the last to start.
        client.infer_topics(corpus.name, corpus.warm_up()[:_WARM_UP_TEXTS])
        before = server.cpu_seconds()
        start, own_start = time.perf_counter(), time.process_time()
        for _ in client.stream_topics(corpus.name, texts):
            pass
        seconds, own_seconds = time.perf_counter() - start, time.process_time() - own_start
        used = [now - before.get(pid, 0) for pid, now in server.cpu_seconds().items()]
        cores, busiest = sum(used) / seconds, max(used) / sum(used)
        return len(texts) / seconds, cores, busiest, own_seconds / seconds, server.memory_mib()
