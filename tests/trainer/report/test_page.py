"""The page, in headless Chromium. The `show` fixture fails on any console message or request."""

from itertools import combinations

import pytest

from tests.trainer.report.awkward import AUTHORS, LABELS
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.train import train

BOXES = "all => all.map(element => element.getBoundingClientRect().toJSON())"


def texts(page, selector):
    """Without the marks that isolate a name's direction."""
    found = page.locator(selector).all_text_contents()
    return [text.replace("\u2068", "").replace("\u2069", "") for text in found]


def fits_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize(
    ("model", "sections"),
    [
        ("news", "topics map labels calibration authors training"),
        ("plain", "topics map training"),
        ("seeded@2", "changes topics map keywords authors training"),
    ],
)
def test_it_has_the_sections_that_apply_and_draws_their_charts(show, models, model, sections):
    page = show(models, model)
    assert [s.get_attribute("id") for s in page.locator("section").all()] == sections.split()
    for chart in page.locator(".chart").all():
        assert chart.locator(".point, .hm image").count()
    names = {topic.name for topic in models.manifest(model).topics}
    assert set(texts(page, ".topic h3 bdi")) == names
    assert not page.locator("main :is(b, script)").count()


def test_users_text_stays_text(show, models):
    page = show(models, "awkward", include_text=True)
    assert not page.locator("main :is(b, u, s, img, script), .chart a").count()
    assert {*LABELS.values(), *AUTHORS.values()} <= set(texts(page, ".topic bdi"))
    assert all(id.startswith('"><u>news-') for id in texts(page, ".topic .id"))
    assert all(excerpt.startswith("<s>") for excerpt in texts(page, "blockquote"))

    short = {label for label in LABELS.values() if len(label) < 30}
    assert short < set(texts(page, "#confusion-chart .ytick"))
    assert short < set(texts(page, "#map-chart .textpoint"))
    assert set(AUTHORS.values()) < set(texts(page, "#authors-chart .ytick"))
    for chart, names in (("confusion", LABELS), ("authors", AUTHORS)):
        name, cells = next(iter(names.values())), page.locator(f"#{chart}-chart .nsewdrag")
        tick = page.locator(f"#{chart}-chart .ytick", has_text=name).bounding_box()
        offset = tick["y"] + tick["height"] / 2 - cells.bounding_box()["y"]
        cells.hover(position={"x": offset, "y": offset})
        assert name in page.locator(f"#{chart}-chart .hovertext").text_content()

    assert fits_sideways(page)
    page.set_viewport_size({"width": 390, "height": 800})
    page.reload()
    page.wait_for_selector("body.drawn")
    assert fits_sideways(page)


def test_authors_can_be_compared_by_their_words(show, models):
    page = show(models, "news")
    shown = "document.getElementById('authors-chart').data[0].z"
    assert page.evaluate(shown) == page.evaluate("data.authors.by_topics")
    page.get_by_text("By words").click()
    assert page.evaluate(shown) == page.evaluate("data.authors.by_words")


def test_many_topics_fold_and_can_be_searched_and_zoomed(show, store, sample):
    train(sample, "many", store, TrainSettings(topics=60, epochs=3), device="cpu")
    page = show(store, "many")
    cards = page.locator(".topic:visible")
    assert cards.count() == 12
    page.get_by_role("searchbox").fill("RENEE")
    assert 0 < cards.count() < 60
    assert all("Renée" in text for text in cards.all_text_contents())
    page.get_by_role("searchbox").fill("zzzq")
    assert page.get_by_text("No topic matches").is_visible()
    page.locator(".sizes a").first.click()
    assert cards.count() == 60

    names = page.locator("#map-chart .textpoint text", has_text="\u2068")
    for a, b in combinations(names.evaluate_all(BOXES), 2):
        across = min(a["right"], b["right"]) - max(a["left"], b["left"])
        down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        assert across < 2 or down < 4
    whole = set(names.all_text_contents())
    area = page.locator("#map-chart .nsewdrag")
    area.hover(position={"x": 250, "y": 150})
    page.mouse.down()
    page.mouse.move(area.bounding_box()["x"] + 750, area.bounding_box()["y"] + 450, steps=2)
    page.mouse.up()
    assert set(names.all_text_contents()) - whole
    page.get_by_role("button", name="Zoom out").click()
    assert set(names.all_text_contents()) == whole
