"""Builds a task's Dockerfile with `dsec image build`, on this machine."""

import asyncio
import contextlib
import os
import re
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

from ..client import DSecClient
from ..errors import RequestError

_LOG_TAIL_BYTES = 4000

_locks: weakref.WeakValueDictionary[tuple[object, str], asyncio.Lock]
_locks = weakref.WeakValueDictionary()


class BuildError(RuntimeError):
    """An image could not be built. The message ends as the build's output does."""


@dataclass(frozen=True)
class Recipe:
    context: Path
    dockerfile: Path
    arguments: tuple[tuple[str, str], ...] = ()
    target: str | None = None


def image_name(harness: str, title: str, tag: str) -> str:
    return f"{harness}/{re.sub(r'[^a-z0-9_.-]+', '-', title.lower())[:100]}:{tag}"


async def build_image(recipe: Recipe, name: str, *, reuse: bool) -> str:
    """Gives NAME@DIGEST. With `reuse`, an image that the server has under `name` will do."""
    lock = _locks.setdefault((asyncio.get_running_loop(), name), asyncio.Lock())
    async with lock:
        if reuse:
            try:
                return f"{name}@{(await DSecClient().inspect_image(name)).digest}"
            except RequestError as error:
                if error.code != "image_not_found":
                    raise
        return await _build(recipe, name)


async def _build(recipe: Recipe, name: str) -> str:
    program = shutil.which(os.environ.get("DSEC_BINARY") or "dsec")
    if program is None:
        raise BuildError(
            f"{recipe.dockerfile} needs the dsec program to build it; put that on PATH or name it "
            "in DSEC_BINARY, or give the task a prebuilt image"
        )
    command = [program, "image", "build", str(recipe.context.absolute()), name]
    flags = ["--replace", f"--file={recipe.dockerfile.absolute()}"]
    flags += [f"--build-arg={variable}={value}" for variable, value in recipe.arguments]
    flags += [f"--target={recipe.target}"] if recipe.target else []
    with tempfile.TemporaryFile() as log:
        build = await asyncio.create_subprocess_exec(
            *command,
            *flags,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
        )
        try:
            reference, _ = await build.communicate()
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                build.terminate()  # It then ends buildah, and removes its files.
            await build.wait()
            raise
        if build.returncode != 0:
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
            tail = log.read().decode(errors="replace")
            raise BuildError(f"could not build {recipe.dockerfile}:\n{tail}")
    return reference.decode().strip()
