"""The topicserve SDK."""
