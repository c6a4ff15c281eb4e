"""A store of made-up versions, for tests that need no trained model."""

import gzip
import os

from topicserve_core.manifest import Curation, ModelInfo, Topic
from topicserve_core.store.segments import StoredDocument
from topicserve_core.store.store import Draft, Store

SECRET = "zymurgy"
DOCUMENTS = [StoredDocument("a", "kept"), StoredDocument("b", SECRET, authors=("Ann",))]
REMOVAL = {"curation": Curation(removed_documents=("b",), removed_authors=("ann",))}


class Site:
    """The versions of `news`, whose files are made up: the store never looks into them."""

    def __init__(self, location, folder):
        self.store, self.folder = Store(location, create=True), folder

    def draft(self, parent=None, changes="", *, files=None, documents=DOCUMENTS, **fields):
        bundle = self.folder / os.urandom(8).hex()
        bundle.mkdir()
        for name, content in (files or {"weights": b"small"}).items():
            (bundle / name).write_bytes(content)
        info = ModelInfo(
            kind="fantom",
            language="en",
            topics=(Topic(name="new"),),
            document_count=len(documents),
            term_count=1,
            settings={},
            parent_version=parent,
            changes=changes,
            **fields,
        )
        return Draft(info, bundle, bundle, documents)

    def add(self, *arguments, live=True, **options):
        manifest = self.store.publish("news", self.draft(*arguments, **options))
        self.store.release(manifest, promote=live)
        return manifest

    def remove(self, parent, **options):
        return self.add(parent, "1 removal", documents=DOCUMENTS[:1], **REMOVAL, **options)

    def size(self):
        objects = self.store.objects
        return sum(len(objects.read(key)) for key in objects.keys(""))

    def read(self, manifest):
        folder = self.store.bundle(manifest).path
        return {path.name: path.read_bytes() for path in folder.iterdir()}


def holding(folder, text=SECRET):
    def content(path):
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in content(path)]
