"""The dashboard and the alerts, on a real Prometheus."""

import json
import re
import time
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress

import pytest
import yaml

from tests.programs import background, output_of, program
from tests.support import ROOT, Server, free_ports, wait_until
from tests.traffic import Traffic
from topicserve_client import NotFoundError, TopicClient

FOLDER = ROOT / "deploy/prometheus"
GROUPS = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/topicserve.json").read_text())
# What Grafana would fill in.
VARIABLES = {"$__rate_interval": "1m", "$job": "topicserve", "$instance": ".+", "$model": ".*"}


def test_each_alert_fires_when_it_should_and_is_in_the_docs():
    output_of(program("promtool"), "check", "config", FOLDER / "prometheus.yml")
    output_of(program("promtool"), "test", "rules", FOLDER / "alerts.test.yml")
    for path in (FOLDER / "alerts.test.yml", ROOT / "docs/deployment.md"):
        named = set(re.findall(r"Topicserve[A-Z]\w+", path.read_text()))
        assert named == {rule["alert"] for rule in RULES}


@contextmanager
def prometheus(server, folder):
    """Gives a function that runs a query. The settings are those that we ship, but quicker."""
    settings = yaml.safe_load((FOLDER / "prometheus.yml").read_text())
    settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    settings["rule_files"] = [str(FOLDER / name) for name in settings["rule_files"]]
    [job] = settings["scrape_configs"]
    job["static_configs"] = [{"targets": [urllib.parse.urlsplit(server.metrics_url).netloc]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    address = f"127.0.0.1:{free_ports(1)[0]}"

    def query(expression):
        for name, value in VARIABLES.items():
            expression = expression.replace(name, value)
        form = urllib.parse.urlencode({"query": expression}).encode()
        with urllib.request.urlopen(f"http://{address}/api/v1/query", form, timeout=30) as reply:
            return [row for row in json.load(reply)["data"]["result"] if row["value"][1] != "NaN"]

    def scraping():
        with suppress(OSError):
            return query("up == 1")

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with background(program("prometheus"), *flags, f"--web.listen-address={address}", cwd=folder):
        wait_until(scraping, pause=0.5)
        yield query


def queries():
    """Of each panel and variable, and for each metric that an alert reads."""
    for panel in DASHBOARD["panels"]:
        assert panel["type"] == "row" or panel["targets"]
        yield from (target["expr"] for target in panel.get("targets", ()))
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        yield f"{series} unless on ({label}) vector(0)"  # Those that have the label.
    for rule in RULES:
        yield from re.findall(r"\b(?:topicserve|grpc_server)_\w+(?:\{[^}]*\})?", rule["expr"])


@pytest.mark.slow
def test_every_panel_has_data_from_a_server_under_load(store, sample, tmp_path):
    program("prometheus")
    texts = [document.text for document in sample[:40]]

    def infer():
        return len(client.infer_topics("news", [*texts, "qqq"], min_confidence=0.999))

    def mistake():
        with pytest.raises(NotFoundError):
            client.get_topic("news", "Astrology")

    with (
        Server(store.objects.root, "--processes", "2", worker="normal") as server,
        TopicClient(server.address) as client,
        prometheus(server, tmp_path) as query,
    ):
        with Traffic(infer, infer, mistake, pause=0.05) as traffic:
            client.fine_tune("news", add_keywords={"Sports": ["goalkeeper"]}).wait(timeout=200)
            empty, deadline = set(queries()), time.monotonic() + 30
            while empty and time.monotonic() < deadline:
                time.sleep(1)
                empty = {expression for expression in empty if not query(expression)}
            assert empty == set()

        # The two processes add up to what was sent.
        sent = sum(count * calls for count, calls in traffic.outcomes.items() if count)
        wait_until(lambda: query(f"sum(topicserve_documents_total) == {sent}"), pause=0.5)
        assert query("topicserve_processes == 2")
        assert query('topicserve_live_version{model="news"} == 2')
        assert query('ALERTS{alertstate="firing"}') == []
