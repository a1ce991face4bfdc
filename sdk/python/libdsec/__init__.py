"""Python client for dsec, a sandbox platform for reinforcement learning."""

from .answers import CommandResult, Image, ImportProgress, ProcessInfo, SandboxInfo
from .arguments import CommandOptions, DSecContainerRunArgs, ProcessOptions
from .client import DSecClient
from .errors import DSecError, DSecWarning, PlatformError, RequestError
from .output import OutputChunk
from .process import Process
from .sandbox import Sandbox
from .sync import SyncDSecClient, SyncProcess, SyncSandbox

__all__ = [
    "CommandOptions",
    "CommandResult",
    "DSecClient",
    "DSecContainerRunArgs",
    "DSecError",
    "DSecWarning",
    "Image",
    "ImportProgress",
    "OutputChunk",
    "PlatformError",
    "Process",
    "ProcessInfo",
    "ProcessOptions",
    "RequestError",
    "Sandbox",
    "SandboxInfo",
    "SyncDSecClient",
    "SyncProcess",
    "SyncSandbox",
]
