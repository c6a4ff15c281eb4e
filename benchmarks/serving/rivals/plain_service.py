"""InferTopics as one would write it in an afternoon: grpcio's thread pool and the dense model."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np

from benchmarks.serving.rivals.dense_model import TOPICS, DenseModel
from topicserve.v1 import topics_pb2, topics_pb2_grpc

NAMES = [f"topic {number}" for number in range(TOPICS)]


class PlainService(topics_pb2_grpc.TopicServiceServicer):
    def __init__(self, folder: Path) -> None:
        self._model = DenseModel(folder)

    def InferTopics(
        self, request: topics_pb2.InferTopicsRequest, context: object
    ) -> topics_pb2.InferTopicsResponse:
        weights = self._model([document.text for document in request.documents])
        ranked = np.argsort(-weights)[:, : request.top_k or 3]
        reply = topics_pb2.InferTopicsResponse(model=request.model, version=1)
        for document, row, best in zip(
            request.documents, weights.tolist(), ranked.tolist(), strict=True
        ):
            result = reply.results.add(
                id=document.id,
                status=topics_pb2.DOCUMENT_STATUS_OK,
                label=NAMES[best[0]],
                confidence=row[best[0]],
            )
            for topic in best:
                result.topics.add(id=topic + 1, name=NAMES[topic], weight=row[topic])
                result.labels.add(name=NAMES[topic], score=row[topic])
        return reply


def serve(port: str, folder: str) -> None:
    # On one core, more threads only take turns.
    server = grpc.server(ThreadPoolExecutor(max_workers=1))
    topics_pb2_grpc.add_TopicServiceServicer_to_server(PlainService(Path(folder)), server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    serve(*sys.argv[1:])
