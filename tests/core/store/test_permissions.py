"""A folder store is closed to other users."""

from contextlib import closing

from tests.core.store.made_up import DOCUMENTS, Site
from topicserve_core.edits.schema import Edits
from topicserve_core.jobs.queue import JobQueue
from topicserve_core.jobs.records import JobRequest


def test_a_store_is_closed_to_other_users_at_its_next_write(format_1, tmp_path):
    root = format_1.objects.root
    assert (root / "jobs/jobs.sqlite").stat().st_mode & 0o044
    for site in (Site(root, tmp_path), Site(tmp_path / "new", tmp_path)):
        site.add()
        with closing(JobQueue(site.store)) as queue:
            queue.submit("a", "", JobRequest(model="news", edits=Edits()), DOCUMENTS)
            paths = (site.store.objects.root, *site.store.objects.root.rglob("*"))
            assert [path for path in paths if path.stat().st_mode & 0o077] == []


def test_a_folder_that_is_not_only_a_store_keeps_its_mode(tmp_path):
    tmp_path.chmod(0o755)
    Site(tmp_path, tmp_path).add()
    assert [p.stat().st_mode & 0o777 for p in (tmp_path, tmp_path / "models")] == [0o755, 0o700]
