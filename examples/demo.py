"""Train on the sample corpus, serve the model, and call it through the SDK. Run by `make demo`."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

from topicserve_client import TopicClient

TOPICSERVE = Path(sys.executable).with_name("topicserve")
CORPUS = Path(__file__).with_name("newsroom.jsonl")
HOST = "127.0.0.1"


def main() -> None:
    with tempfile.TemporaryDirectory() as store:
        heading(f"topicserve train {CORPUS.name} --name news")
        subprocess.run(
            [TOPICSERVE, "train", CORPUS, "--name", "news", "--store", store], check=True
        )

        port, metrics_port = free_ports()
        heading(f"topicserve serve --port {port} --metrics-port {metrics_port}")
        with serving(store, port, metrics_port), TopicClient(f"{HOST}:{port}") as client:
            client.get_model("news", timeout=300)  # This waits for the server to come up.
            infer_topics(client)
            author_interests(client)
            similar_authors(client)
            fine_tune(client)
            metrics(metrics_port)


def infer_topics(client: TopicClient) -> None:
    heading("InferTopics")
    texts = [
        "The coach praised his striker after a late goal won the match",
        "Doctors say the new vaccine keeps older patients out of hospital",
        "Investors sold shares when the company warned of lower profit",
        "Zxqv blorf",
    ]
    for text, doc in zip(texts, client.infer_topics("news", texts, explain=True), strict=True):
        words = ", ".join(each.word for each in doc.words[:3])
        verdict = f"{doc.label} ({doc.confidence:.2f}), from: {words}" if doc.label else doc.status
        print(f"{text}\n  -> {verdict}")


def author_interests(client: TopicClient) -> None:
    heading("AuthorInterests")
    profile = client.author_interests("news", "Ada Quillfeather", top_k=6)
    print(f"{profile.name}, {profile.document_count} documents")
    print("  topics:", ", ".join(f"{t.name} {t.weight:.2f}" for t in profile.topics[:3]))
    print("  words: ", ", ".join(each.word for each in profile.words))


def similar_authors(client: TopicClient) -> None:
    heading("SimilarAuthors")
    pitch = "Astronomers find a distant planet with the university's new telescope"
    print(f"Who should cover: {pitch}")
    for match in client.similar_authors("news", text=pitch, top_k=3):
        words, documents = ", ".join(match.shared_words[:3]), ", ".join(match.document_ids[:2])
        print(f"  {match.name:<24} {match.score:.2f}  shares: {words}; see {documents}")


def fine_tune(client: TopicClient) -> None:
    heading("FineTune")
    story = "The chef of the harbour restaurant runs her first marathon"
    keyword = "curling"
    texts = [story, keyword]
    before = client.infer_topics("news", texts)

    print(f"Correcting one story to Sports, and adding the keyword {keyword!r} to Sports")
    start = time.monotonic()
    result = client.fine_tune(
        "news",
        documents=[{"text": story, "labels": ["Sports"]}],
        add_keywords={"Sports": [keyword]},
    ).wait(timeout=120)
    fate = "is live" if result.live else f"is the candidate ({result.reason})"
    print(f"Version {result.version} {fate} after {time.monotonic() - start:.1f} s")

    after = client.infer_topics("news" if result.live else "news@candidate", texts)
    for text, *answers in zip(texts, before, after, strict=True):
        print(text)
        for doc in answers:
            verdict = f"{doc.label} ({doc.confidence:.2f})" if doc.label else doc.status
            print(f"  version {doc.version} -> {verdict}")


def metrics(port: int) -> None:
    heading("/metrics")
    connection = HTTPConnection(HOST, port, timeout=10)
    connection.request("GET", "/metrics")
    for line in connection.getresponse().read().decode().splitlines():
        if line.startswith("grpc_server_handled_total") and not line.endswith(" 0.0"):
            print(line)
    connection.close()


@contextmanager
def serving(store: str, port: int, metrics_port: int) -> Iterator[None]:
    ports = ["--port", str(port), "--metrics-port", str(metrics_port)]
    with subprocess.Popen([TOPICSERVE, "serve", "--store", store, *ports]) as server:
        try:
            yield
        finally:
            heading("Stopping the server")
            server.terminate()


def free_ports() -> tuple[int, int]:
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def heading(title: str) -> None:
    print(f"\n== {title}", flush=True)


if __name__ == "__main__":
    main()
