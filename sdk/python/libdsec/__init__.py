"""Python client for dsec, a sandbox platform for reinforcement learning."""

from .answers import (
    CacheStatus,
    CommandResult,
    GcResult,
    Image,
    ImageDetails,
    ImportProgress,
    LayerDetails,
    LayerHolder,
    ProcessInfo,
    SandboxInfo,
    Snapshot,
    StoreStatus,
    WarmResult,
)
from .arguments import CommandOptions, DSecContainerRunArgs, ProcessOptions
from .client import DSecClient
from .errors import DSecError, DSecWarning, PlatformError, RequestError
from .output import OutputChunk
from .process import Process
from .sandbox import Sandbox
from .sync import SyncDSecClient, SyncProcess, SyncSandbox

__all__ = [
    "CacheStatus",
    "CommandOptions",
    "CommandResult",
    "DSecClient",
    "DSecContainerRunArgs",
    "DSecError",
    "DSecWarning",
    "GcResult",
    "Image",
    "ImageDetails",
    "ImportProgress",
    "LayerDetails",
    "LayerHolder",
    "OutputChunk",
    "PlatformError",
    "Process",
    "ProcessInfo",
    "ProcessOptions",
    "RequestError",
    "Sandbox",
    "SandboxInfo",
    "Snapshot",
    "StoreStatus",
    "SyncDSecClient",
    "SyncProcess",
    "SyncSandbox",
    "WarmResult",
]
