"""The metrics and deploy/monitoring, as Prometheus's own promtool judges them."""

import json
import os
import re
import shutil
import subprocess

import pytest
from harness.metrics import MONITORING, dashboard_queries, scrape
from harness.server import REPOSITORY


@pytest.fixture
def promtool():
    path = os.pathsep.join([str(REPOSITORY / "build/promtool"), os.environ["PATH"]])
    program = shutil.which("promtool", path=path)
    if not program:
        pytest.skip("promtool is not installed; run scripts/install-promtool")

    def run(*arguments, stdin=""):
        done = subprocess.run([program, *arguments], input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_a_live_scrape_passes_the_lint(promtool, start_server, tmp_path):
    server = start_server(f"store = '{tmp_path}'", base=False)
    server.get("/v1/sandboxes").expect(200)
    metrics = scrape(server)
    assert metrics.total("dsec_cache_up") == 1
    assert metrics.total("dsec_request_duration_seconds_count") == 1
    promtool("check", "metrics", stdin=metrics.text)


def test_the_configuration_and_its_rules_are_valid(promtool, tmp_path):
    folder = shutil.copytree(MONITORING, tmp_path / "monitoring")
    (folder / "dsec.key").write_text("a key\n")
    assert "1 rule files found" in promtool("check", "config", folder / "prometheus.yml")
    assert "rules found" in promtool("check", "rules", folder / "alerts.yml")


def test_every_alert_fires_when_it_should_and_only_then(promtool):
    alerts = re.findall(r"- alert: (\w+)", (MONITORING / "alerts.yml").read_text())
    cases = MONITORING / "alerts_test.yml"
    assert set(re.findall(r"alertname: (\w+)", cases.read_text())) == set(alerts)
    assert "SUCCESS" in promtool("test", "rules", cases)


def test_the_dashboards_queries_are_valid(promtool, tmp_path):
    rules = [
        {"record": f"query:{number}", "expr": query.replace("$__rate_interval", "1m")}
        for number, query in enumerate(dashboard_queries())
    ]
    path = tmp_path / "rules.json"
    path.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert rules and f"{len(rules)} rules found" in promtool("check", "rules", path)
