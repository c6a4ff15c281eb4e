"""How to ask each kind of server for the topics of some texts."""

from collections.abc import Callable
from dataclasses import dataclass

from google.protobuf import descriptor_pb2, message_factory, text_format

from topicserve.v1 import topics_pb2

# The few fields of the Open Inference Protocol that are used here. Triton and MLServer speak it.
_OPEN_INFERENCE = """
    name: "open_inference.proto" syntax: "proto3"
    message_type {
        name: "Contents"
        field { name: "bytes_contents" number: 8 type: TYPE_BYTES label: LABEL_REPEATED }
    }
    message_type {
        name: "Tensor"
        field { name: "name" number: 1 type: TYPE_STRING }
        field { name: "datatype" number: 2 type: TYPE_STRING }
        field { name: "shape" number: 3 type: TYPE_INT64 label: LABEL_REPEATED }
        field { name: "contents" number: 5 type_name: "Contents" }
    }
    message_type {
        name: "Message"
        field { name: "model_name" number: 1 type: TYPE_STRING }
        field { name: "tensors" number: 5 type_name: "Tensor" label: LABEL_REPEATED }
    }
"""
_Message = message_factory.GetMessages(
    [text_format.Parse(_OPEN_INFERENCE, descriptor_pb2.FileDescriptorProto())]
)["Message"]


@dataclass(frozen=True)
class Wire:
    method: str
    encode: Callable[[list[str]], bytes]
    count_results: Callable[[bytes], int]


def infer_topics(model: str) -> Wire:
    def encode(texts: list[str]) -> bytes:
        documents = [topics_pb2.Document(text=text) for text in texts]
        return topics_pb2.InferTopicsRequest(model=model, documents=documents).SerializeToString()

    return Wire(
        "/topicserve.v1.TopicService/InferTopics",
        encode,
        lambda reply: len(topics_pb2.InferTopicsResponse.FromString(reply).results),
    )


def open_inference(model: str) -> Wire:
    def encode(texts: list[str]) -> bytes:
        contents = {"bytes_contents": [text.encode() for text in texts]}
        tensor = {"name": "text", "datatype": "BYTES", "shape": [len(texts), 1]}
        request = _Message(model_name=model, tensors=[tensor | {"contents": contents}])
        return request.SerializeToString()

    return Wire(
        "/inference.GRPCInferenceService/ModelInfer",
        encode,
        lambda reply: _Message.FromString(reply).tensors[0].shape[0],
    )
