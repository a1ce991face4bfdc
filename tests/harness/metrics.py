"""A server's metrics, and the queries in deploy/monitoring that read them."""

import json
import re
from dataclasses import dataclass
from typing import Any

from .client import Client
from .server import REPOSITORY

MONITORING = REPOSITORY / "deploy/monitoring"
_SERIES = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")
_LABEL = re.compile(r'(\w+)="([^"]*)"')


@dataclass
class Scrape:
    text: str

    def series(self) -> list[tuple[str, dict[str, str], float]]:
        found = []
        for line in self.text.splitlines():
            if not line.startswith("#"):
                parts = _SERIES.fullmatch(line)
                assert parts, line
                found.append((parts[1], dict(_LABEL.findall(parts[2] or "")), float(parts[3])))
        return found

    def matching(self, name: str, **labels: str) -> list[float]:
        return [
            value
            for own_name, own_labels, value in self.series()
            if own_name == name and labels.items() <= own_labels.items()
        ]

    def total(self, name: str, **labels: str) -> float:
        values = self.matching(name, **labels)
        assert values, f"there is no {name} with {labels}"
        return sum(values)


def scrape(client: Client) -> Scrape:
    return Scrape(client.get("/metrics").expect(200).body.decode())


def dashboard_queries() -> list[str]:
    dashboard: dict[str, Any] = json.loads((MONITORING / "dashboard.json").read_text())
    return [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]


def selectors_in(text: str) -> list[tuple[str, dict[str, str]]]:
    """Each metric that the queries name, with the labels that they want to be equal."""
    text = text.replace('job="$job"', "")  # Prometheus adds that label.
    named = re.findall(r'\b((?:dsec|process)_\w+)(?:\{((?:"[^"]*"|[^}])*)\})?', text)
    return [(name, dict(_LABEL.findall(matchers))) for name, matchers in named]
