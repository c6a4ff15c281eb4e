"""The topicserve.v1 API."""
