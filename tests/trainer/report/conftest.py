"""A browser, and small models that between them give every section."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from tests.support import SAMPLE_SEEDS
from tests.trainer.report.awkward import awkward
from topicserve_core.edits.schema import Edits
from topicserve_core.store.store import Store
from topicserve_trainer.config.seeds import read_seeds
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.finetune.finetune import fine_tune
from topicserve_trainer.report.contents import gather
from topicserve_trainer.report.page import render
from topicserve_trainer.train import train

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="package")
def models(trained_store, tmp_path_factory, sample):
    """Never change it. Beside `news` and `plain`, it has two versions of `seeded` and `awkward`."""
    store = Store(shutil.copytree(trained_store, tmp_path_factory.mktemp("reported") / "store"))
    unlabelled = [replace(document, labels=()) for document in sample]
    seeds = read_seeds(SAMPLE_SEEDS)
    train(unlabelled, "seeded", store, TrainSettings(kind="s2vntm"), seeded=seeds, device="cpu")
    edits = Edits(
        add_keywords=(("Sports", ("goals", "zzzq", "<b>$x$</b>", "hotels")),),
        remove_keywords=(("Sports", ("athlete",)),),
        ban_keywords=(("Food", ("minutes",)),),
        rename_topics=(("Travel", "</script>Away"),),
    )
    fine_tune(store, "seeded", edits, job_id="<i>job", candidate_only=True, device="cpu")
    documents = awkward(sample)
    train([d for d in documents if "007" not in d.labels], "awkward", store, device="cpu")
    train(documents, "awkward", store, TrainSettings(backbone="etm"), promote=True, device="cpu")
    return store


@pytest.fixture(scope="module")  # While it is open, no other test can run an event loop.
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET.split())


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. The test fails if the page logs anything, or asks for anything else."""
    page, events, path = browser.new_page(offline=True), [], tmp_path / "report.html"
    page.set_default_timeout(120_000)
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: events.append(request.url))

    def show(store, model, **options):
        path.write_text(render(gather(store, model, **options)), encoding="utf-8")
        page.goto(path.as_uri())
        page.wait_for_selector("body.drawn")
        return page

    yield show
    page.close()
    assert [e for e in events if e != path.as_uri() and not e.startswith(("data:", "blob:"))] == []
