"""Fine-tune jobs: a durable queue that servers fill and workers drain.

One table holds every job, and each change of state is one conditional UPDATE of it.
"""
