"""What a node that has never seen an image takes to run it, in time and in bytes."""

from .disk import DEFAULT_READ_AHEAD_KIB
from .large_images import SCIENCE, manifest
from .remote import Remote, remote_with
from .report import Row, compared, megabytes
from .setting import Scale
from .timing import Samples, all_at_once
from .workloads import FIRST_PYTHON, TEST_RUN

UNLEARNED = "cache.prefetch = false"
# A node's config for each kind of cold start, once another has taught the store.
STARTS = {"nothing learned": UNLEARNED, "learned": ""}


def teach(remote: Remote) -> None:
    with remote.node() as node:
        node.run(SCIENCE, FIRST_PYTHON)


def link_row(remote: Remote) -> Row:
    rate = remote.megabits_per_second()
    layers = manifest(SCIENCE)["layers"]
    packed = sum(layer["size"] for layer in layers)
    unpacked = sum(int(layer["annotations"]["tar_bytes"]) for layer in layers)
    return Row(
        measure=f"The link, for an image of {megabytes(unpacked)} ({megabytes(packed)} in gzip)",
        dsec="",
        peer=f"curl {rate:.0f} Mbit/s",
        target="900 to 1,000",
        met=900 <= rate <= 1000,
        figures={"mbit_per_s": rate, "tar_bytes": unpacked, "gzip_bytes": packed},
    )


def first_result(scale: Scale) -> list[Row]:
    pulls = Samples()
    starts = {start: Samples() for start in STARTS}
    with remote_with(SCIENCE) as remote:
        rows = [link_row(remote)]
        teach(remote)
        for _ in range(scale.of(5)):
            with remote.puller() as puller, pulls.take():
                puller.run(SCIENCE, FIRST_PYTHON)
            for start, config in STARTS.items():
                with remote.node(config) as node, starts[start].take():
                    node.run(SCIENCE, FIRST_PYTHON)
    for start, samples in starts.items():
        measure = f"Cold create to Python's result, {start}"
        rows.append(compared(measure, samples, "pull and runc", pulls, times_faster=10))
    return rows


def fetched_by_crowd(remote: Remote, config: str, count: int) -> int:
    with remote.node(config) as node:
        all_at_once(count, lambda _: node.run(SCIENCE, FIRST_PYTHON))
        return node.fetched_bytes()


def crowd(scale: Scale) -> list[Row]:
    count = scale.of(100)
    rows = []
    with remote_with(SCIENCE) as remote:
        teach(remote)
        for start, config in STARTS.items():
            one = fetched_by_crowd(remote, config, 1)
            many = fetched_by_crowd(remote, config, count)
            row = Row(
                measure=f"Fetched by {count} cold creates, {start}",
                dsec=megabytes(many),
                peer=f"one create {megabytes(one)}",
                result=f"{many / one:.2f}x",
                target="1.1x",
                met=many <= 1.1 * one,
                figures={"fetched_bytes": many, "one_fetched_bytes": one, "ratio": many / one},
            )
            rows.append(row)
    return rows


def fetched_for_tests(_: Scale) -> list[Row]:
    rows = []
    with remote_with(SCIENCE) as remote:
        with remote.puller() as puller:
            touched = puller.bytes_read_by(SCIENCE, TEST_RUN, 0)
            read = puller.bytes_read_by(SCIENCE, TEST_RUN, DEFAULT_READ_AHEAD_KIB)
        for start in STARTS:  # The first run teaches the store.
            with remote.node() as node:
                node.run(SCIENCE, TEST_RUN)
                fetched, counters = node.fetched_bytes(), node.cache_counters()
            for peer, size in (("pages touched", touched), ("read from a local disk", read)):
                row = Row(
                    measure=f"Fetched for a test run, {start}",
                    dsec=megabytes(fetched),
                    peer=f"{peer} {megabytes(size)}",
                    result=f"{fetched / size:.2f}x",
                    target="1.5x",
                    met=fetched <= 1.5 * size,
                    figures={"fetched_bytes": fetched, "read_bytes": size, "cache": counters},
                )
                rows.append(row)
    return rows
