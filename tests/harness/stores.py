"""Shared stores for tests and benchmarks, all on this machine. Each is a context manager.

SeaweedFS      a real S3 server, and its real distributed file system
Imitation3fs   a FUSE mount with 3FS's limits, which can fail, hang or be slow
FaultyProxy    stands in front of an S3 server, and can spoil its answers
"""

from .faulty_proxy import FaultyProxy
from .imitation_3fs import Imitation3fs
from .seaweedfs import SeaweedFS, find_weed

__all__ = ["FaultyProxy", "Imitation3fs", "SeaweedFS", "find_weed"]
