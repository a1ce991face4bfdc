"""Python client for dsec, a sandbox platform for reinforcement learning."""

from .answers import (
    CacheStatus,
    Checkpoint,
    CommandResult,
    GcResult,
    Image,
    ImageDetails,
    ImportProgress,
    Job,
    JobChange,
    LayerDetails,
    LayerHolder,
    LeaseInfo,
    ModelInfo,
    ProcessInfo,
    SandboxInfo,
    Snapshot,
    StoreStatus,
    WarmResult,
)
from .arguments import CommandOptions, DSecContainerRunArgs, ProcessOptions
from .backends import DSecFullVMRunArgs, DSecMicroVMRunArgs
from .client import DSecClient
from .devices import ConsoleOutput
from .errors import (
    DSecError,
    DSecWarning,
    PlatformError,
    RequestError,
    RolloutEnded,
    StepDiverged,
    Superseded,
)
from .fncall import DSecFnCallRunArgs, FnCallBatch, FnCallResult
from .hosted import HostedRollout
from .lease import Lease
from .output import OutputChunk
from .process import Process
from .rollout import Rollout, RolloutBlock
from .sandbox import Forks, Sandbox
from .sync import SyncDSecClient, SyncLease, SyncProcess, SyncRollout, SyncRolloutBlock, SyncSandbox
from .trajectory import ModelChoice, ModelEntry, TrajectoryEntry
from .verify import VerifyOptions, VerifyResult

__all__ = [
    "CacheStatus",
    "Checkpoint",
    "CommandOptions",
    "CommandResult",
    "ConsoleOutput",
    "DSecClient",
    "DSecContainerRunArgs",
    "DSecError",
    "DSecFnCallRunArgs",
    "DSecFullVMRunArgs",
    "DSecMicroVMRunArgs",
    "DSecWarning",
    "FnCallBatch",
    "FnCallResult",
    "Forks",
    "GcResult",
    "HostedRollout",
    "Image",
    "ImageDetails",
    "ImportProgress",
    "Job",
    "JobChange",
    "LayerDetails",
    "LayerHolder",
    "Lease",
    "LeaseInfo",
    "ModelChoice",
    "ModelEntry",
    "ModelInfo",
    "OutputChunk",
    "PlatformError",
    "Process",
    "ProcessInfo",
    "ProcessOptions",
    "RequestError",
    "Rollout",
    "RolloutBlock",
    "RolloutEnded",
    "Sandbox",
    "SandboxInfo",
    "Snapshot",
    "StepDiverged",
    "StoreStatus",
    "Superseded",
    "SyncDSecClient",
    "SyncLease",
    "SyncProcess",
    "SyncRollout",
    "SyncRolloutBlock",
    "SyncSandbox",
    "TrajectoryEntry",
    "VerifyOptions",
    "VerifyResult",
    "WarmResult",
]
