"""A mount's statistics in Prometheus' text format."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from lakefuse.errors import MountError


@dataclass
class _Metrics:
    stats: dict[str, Any]
    mount: str

    def collect(self) -> Iterator[Metric]:
        stats, cache, store = self.stats, self.stats["cache"], self.stats["store"]
        requests = {(kind,): store[kind] for kind in stats["latency"]}
        requests["put",] += stats["errors"]["put"]  # Only the other kinds count their failures.
        yield self._family("store_requests_total", "Requests to the store.", requests, "kind")
        errors = {(kind,): count for kind, count in stats["errors"].items()}
        yield self._family("store_errors_total", "Requests that failed, after any retries.", errors, "kind")
        yield self._family("store_retries_total", "Attempts that were made again.", {(): stats["retries"]})
        moved = {(way,): store[f"bytes_{way}"] for way in ("read", "written")}
        yield self._family("store_bytes_total", "Bytes moved from and to the store.", moved, "direction")
        yield self._latency()
        yield self._family("cache_hits_total", "Reads that the cache answered.", {(): cache["hits"]})
        yield self._family("cache_misses_total", "Reads that it could not answer.", {(): cache["misses"]})
        yield self._family("cache_bytes", "The size of the cache.", {(): cache["bytes"]})
        yield self._family("cache_limit_bytes", "The most that the cache may hold.", {(): cache["limit"]})
        yield self._family("staged_bytes", "Staged bytes on this machine.", {(): stats["staged_bytes"]})
        actions = {(name, word): n for name, words in stats["actions"].items() for word, n in words.items()}
        yield self._family("actions_total", "Actions and refusals.", actions, "action", "outcome")

    def _family(self, name: str, text: str, values: dict[Any, int], *labels: str) -> Metric:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"lakefuse_{name}", text, labels=["mount", *labels])
        for key, value in values.items():
            family.add_metric([self.mount, *key], value)
        return family

    def _latency(self) -> Metric:
        name, text = "lakefuse_store_request_duration_seconds", "How long requests took, retries included."
        family = HistogramMetricFamily(name, text, labels=["mount", "kind"])
        for kind, one in self.stats["latency"].items():
            buckets = zip(one["buckets"], accumulate(one["buckets"].values()), strict=True)
            family.add_metric([self.mount, kind], list(buckets), one["seconds"])
        return family


def as_prometheus(stats: dict[str, Any], mount: str) -> str:
    """Each sample names its mount, so that the answers of several can be served together."""
    if "latency" not in stats:
        raise MountError(f"the daemon of {mount} keeps no metrics", hint="mount again after an upgrade")
    return generate_latest(_Metrics(stats, mount)).decode()
