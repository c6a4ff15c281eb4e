"""What runs inside the other servers. Triton's and MLServer's modules import no topicserve."""
