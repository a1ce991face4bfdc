"""What every measure starts from: a scale, and a server of its own."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from tests.harness import Server
from tests.harness.base_image import cached_images

from .api import Api

# Requests in flight, or runc processes, wherever a measure is about throughput.
CONCURRENCY = 8


@dataclass(frozen=True)
class Scale:
    factor: float

    def of(self, count: int) -> int:
        return max(round(count * self.factor), 2)


@contextlib.contextmanager
def running_server(config: str = "") -> Iterator[Server]:
    """A server that has mounted `base` and run a command. It is checked for leaks at the end."""
    with contextlib.closing(Server(config, cached_images())) as server:
        server.start()
        with Api(server) as api:
            api.delete(api.create_and_echo())
        yield server
