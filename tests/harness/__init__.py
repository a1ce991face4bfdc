"""Drives the real `dsec` binary from tests and benchmarks, with the standard library alone.

The fixtures that wrap it are in tests/conftest.py.
"""

from .client import Client, Response, Sandbox
from .server import Server, binary, run_dsec
from .waiting import wait_until

__all__ = ["Client", "Response", "Sandbox", "Server", "binary", "run_dsec", "wait_until"]
