"""Small nodes, and programs that load them."""

from . import host

MIB = 1 << 20
ENDLESS = "while :; do :; done"


def capacity(mib: int) -> str:
    """The config of a node that has that much memory for its sandboxes."""
    total_mib = int(host.read("/proc/meminfo").split()[1]) // 1024
    return f"admission.memory_reserve_mb = {total_mib - mib}\n"


def spin(seconds: float) -> str:
    """A command that takes that much CPU."""
    return f"python3 -Sc 'import time\nwhile time.process_time() < {seconds}: pass'"


def hold(mib: int, seconds: float = 600) -> str:
    """A command that takes that much memory, says so in /tmp/held, and keeps it."""
    code = f'import time; a = b"x" * ({mib} << 20); open("/tmp/held", "w"); time.sleep({seconds})'
    return f"python3 -Sc '{code}'"
