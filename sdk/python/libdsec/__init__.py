"""Python client for dsec, a sandbox platform for reinforcement learning."""

from .answers import (
    CacheStatus,
    Checkpoint,
    CommandResult,
    Difference,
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
    Recovery,
    SandboxInfo,
    Snapshot,
    StoreStatus,
    WarmResult,
)
from .arguments import CommandOptions, DSecContainerRunArgs, ProcessOptions, Recording, Secret
from .audit import Audit, Finding, JobAudit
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
from .network import RecordingInfo
from .nodes import ClusterLoad, Node, NodeList
from .output import OutputChunk
from .ports import Forward, HttpEndpoint
from .process import Process
from .projects import ApiKey, Consumption, JobConsumption, NewApiKey, Project, ProjectUsage, Quotas
from .rollout import Rollout, RolloutBlock
from .sandbox import Forks, Sandbox
from .sync import (
    SyncDSecClient,
    SyncForward,
    SyncLease,
    SyncProcess,
    SyncRollout,
    SyncRolloutBlock,
    SyncSandbox,
)
from .trajectory import ModelChoice, ModelEntry, TrajectoryEntry
from .usage import JobUsage, NodeLoad, NodeUsage, SandboxUsage, Usage
from .verify import VerifyOptions, VerifyResult

__all__ = [
    "ApiKey",
    "Audit",
    "CacheStatus",
    "Checkpoint",
    "ClusterLoad",
    "CommandOptions",
    "CommandResult",
    "ConsoleOutput",
    "Consumption",
    "DSecClient",
    "DSecContainerRunArgs",
    "DSecError",
    "DSecFnCallRunArgs",
    "DSecFullVMRunArgs",
    "DSecMicroVMRunArgs",
    "DSecWarning",
    "Difference",
    "Finding",
    "FnCallBatch",
    "FnCallResult",
    "Forks",
    "Forward",
    "GcResult",
    "HostedRollout",
    "HttpEndpoint",
    "Image",
    "ImageDetails",
    "ImportProgress",
    "Job",
    "JobAudit",
    "JobChange",
    "JobConsumption",
    "JobUsage",
    "LayerDetails",
    "LayerHolder",
    "Lease",
    "LeaseInfo",
    "ModelChoice",
    "ModelEntry",
    "ModelInfo",
    "NewApiKey",
    "Node",
    "NodeList",
    "NodeLoad",
    "NodeUsage",
    "OutputChunk",
    "PlatformError",
    "Process",
    "ProcessInfo",
    "ProcessOptions",
    "Project",
    "ProjectUsage",
    "Quotas",
    "Recording",
    "RecordingInfo",
    "Recovery",
    "RequestError",
    "Rollout",
    "RolloutBlock",
    "RolloutEnded",
    "Sandbox",
    "SandboxInfo",
    "SandboxUsage",
    "Secret",
    "Snapshot",
    "StepDiverged",
    "StoreStatus",
    "Superseded",
    "SyncDSecClient",
    "SyncForward",
    "SyncLease",
    "SyncProcess",
    "SyncRollout",
    "SyncRolloutBlock",
    "SyncSandbox",
    "TrajectoryEntry",
    "Usage",
    "VerifyOptions",
    "VerifyResult",
    "WarmResult",
]
