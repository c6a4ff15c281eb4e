"""Fine-tune jobs: a durable queue that servers fill and workers drain.

DBOS decides which worker runs which job, and when. A table beside DBOS's own holds what callers
see of each job, and every change of state is one conditional update of it.
"""
