"""Turns a report into one HTML page, with its styles, scripts and data inside it."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs
from pydantic_core import to_json

from topicserve_trainer.report.contents import Report

_PACKAGE = "topicserve_trainer.report"
_SCRIPTS = ("plot.js", "map.js", "charts.js", "page.js")
# Each is dark enough for text on white.
_COLOURS = (
    "#2a62c9", "#c2560c", "#12805c", "#b32d6e", "#7349c2", "#0b7a96",
    "#8f6c00", "#c43232", "#55790f", "#8a5438", "#a03bb0", "#52637d",
)  # fmt: skip


def render(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,.0f}".format, "percent": _percent}
    # Python's own would write NaN, which is not JSON.
    environment.policies["json.dumps_function"] = lambda value, **_: to_json(
        value, inf_nan_mode="null"
    ).decode()
    colours = {card.topic.id: _COLOURS[card.group % len(_COLOURS)] for card in report.cards}
    environment.globals["colours"] = colours
    scripts = [get_plotlyjs(), "\n".join(map(_asset, _SCRIPTS))]
    return environment.get_template("page.html").render(
        report=report,
        manifest=report.manifest,
        data=_chart_data(report, colours),
        style=_asset("report.css"),
        scripts=scripts,
        # The page's policy lets only these scripts run, and lets nothing be fetched.
        script_hashes=[
            base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
            for script in scripts
        ],
    )


def _asset(name: str) -> str:
    return (files(_PACKAGE) / "assets" / name).read_text(encoding="utf-8")


def _percent(share: float | None, digits: int = 1) -> str:
    return "–" if share is None else f"{share:.{digits}%}"


def _chart_data(report: Report, colours: dict[int, str]) -> dict[str, Any]:
    labels, authors = report.labels, report.authors
    return {
        "topics": {t.id: {"name": t.name, "colour": colours[t.id]} for t in report.manifest.topics},
        "map": [
            {"kind": point.kind, "name": point.name, "topic": point.topic, "x": x, "y": y}
            for point, (x, y) in zip(report.map.points, report.map.positions, strict=True)
        ],
        "confusion": labels
        and {"labels": labels.labels, "columns": labels.model_label_count, "cells": labels.cells},
        "calibration": labels and [band._asdict() for band in labels.bins],
        "authors": authors and vars(authors) | {"authors": [a.name for a in authors.authors]},
        "history": report.manifest.history,
    }
