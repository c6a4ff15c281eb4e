"""The ceiling: topicserve's transport (grpc.aio on uvloop), answering with empty results."""

import sys

import grpc
import uvloop

from topicserve.v1 import topics_pb2, topics_pb2_grpc

EMPTY = topics_pb2.DocumentTopics()


class EmptyService(topics_pb2_grpc.TopicServiceServicer):
    async def InferTopics(
        self, request: topics_pb2.InferTopicsRequest, context: object
    ) -> topics_pb2.InferTopicsResponse:
        return topics_pb2.InferTopicsResponse(results=[EMPTY] * len(request.documents))


async def serve(port: str) -> None:
    server = grpc.aio.server()
    topics_pb2_grpc.add_TopicServiceServicer_to_server(EmptyService(), server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1]))
