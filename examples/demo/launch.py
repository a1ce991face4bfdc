"""What `dsec demo` runs, with the binary's path and then the flags. It finds or installs libdsec.

Debian's aiohttp is too old for libdsec, so the package carries a wheel for a virtual environment.
"""

import fcntl
import hashlib
import os
import subprocess
import sys
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2]  # A checkout, or /usr/share/dsec.


def run_step(purpose: str, *command: "str | Path") -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode != 0:
        sys.exit(f"demo: could not {purpose}:\n{done.stdout.strip()}")


def refuse_others_folders(path: Path) -> None:
    """Under `sudo -E`, root would run the caller's programs, and leave its own files there."""
    for folder in (path, *path.parents):
        if os.geteuid() == 0 and folder.exists() and folder.stat().st_uid != 0:
            sys.exit(
                f"demo: root will not run Python from {path}, since another user owns {folder}\n"
                "Run the demo without sudo, which it calls for the server, or pass --cache-dir."
            )


def python_with_libdsec(cache: Path, lack: ImportError) -> Path:
    """That of the demo's own environment, which is made anew when the wheel or Python changes."""
    environment = cache.resolve() / "venv"
    wheel = next(_ROOT.glob("libdsec-*.whl"), None)
    if wheel is None:
        sys.exit(
            f"demo: {sys.executable} cannot run the demo: {lack}\n"
            'Install libdsec for it, set DSEC_PYTHON to a Python that has it, or run "make demo".'
        )
    if Path(sys.prefix) == environment:
        sys.exit(f"demo: {lack}; remove {environment}, and the demo makes it anew")
    refuse_others_folders(environment)

    python = environment / "bin/python"
    stamp = environment / "made-from"
    origin = f"{hashlib.sha256(wheel.read_bytes()).hexdigest()} {sys.version}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "venv.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (python.exists() and stamp.exists() and stamp.read_text() == origin):
            print(f"Installing libdsec into {environment}. This happens once.", flush=True)
            # Without -I, a venv.py or pip.py in the current folder would run instead.
            make = [sys.executable, "-I", "-m", "venv", "--clear"]
            run_step("make a virtual environment", *make, environment)
            run_step(f"install {wheel.name}", python, "-I", "-m", "pip", "install", "-q", wheel)
            stamp.write_text(origin)
    return python


def launch() -> int:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit(f"demo: {sys.executable} is older than Python 3.10; set DSEC_PYTHON to another")
    # Root would leave bytecode among the package's files. The variable is for the trainer.
    sys.dont_write_bytecode = True
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    sys.path.insert(0, str(_ROOT))
    from examples.demo.flags import parse_flags

    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dsec"
    flags = parse_flags("dsec demo", Path(sys.argv[1]), home, sys.argv[2:])
    try:
        from examples.demo.__main__ import main
    except ImportError as lack:
        python = python_with_libdsec(flags.cache_dir, lack)
        os.execv(python, [str(python), *sys.argv])
    return main(flags)


if __name__ == "__main__":
    try:
        sys.exit(launch())
    except OSError as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
