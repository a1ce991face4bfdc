"""A session of SWE-ReX: a persistent shell, and a terminal for its interactive programs."""

import asyncio
import contextlib
import re
import shlex

from swerex.exceptions import BashIncorrectSyntaxError, CommandTimeoutError, NonZeroExitCodeError
from swerex.runtime.abstract import BashAction, BashObservation, CreateBashSessionRequest

from ..answers import CommandResult
from ..process import Process
from ..transport import new_token
from .guarded import MOST_OUTPUT_BYTES, GuardedSandbox

# SWE-ReX's bash is interactive: it has aliases, and reads a .bashrc, which may look for a prompt.
_AS_IF_INTERACTIVE = "PS1='$ '; shopt -s expand_aliases; if [ -f ~/.bashrc ]; then . ~/.bashrc; fi"
_PRINT_STATE = "export -p; declare -f; printf 'cd %q\\n' \"$PWD\""
_HOUSEKEEPING_S = 60
_TERMINAL = (24, 80)
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[=>@-Z\\^_])")
# A pattern may start this far before the newest piece of output.
_LONGEST_MATCH = 1 << 16


def text_of(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _plain(text: str) -> str:
    return _ESCAPE.sub("", text).replace("\r\n", "\n")


def raise_for_exit_code(command: object, exit_code: int, output: str, error_msg: str) -> None:
    if exit_code != 0:
        message = f"Command {command!r} failed with exit code {exit_code}. Output:\n{output!r}"
        raise NonZeroExitCodeError(f"{error_msg}: {message}" if error_msg else message)


def timed_out(command: object, timeout_s: float | None) -> Exception:
    error: Exception = CommandTimeoutError(f"Command {command!r} timed out after {timeout_s} s")
    return error


class Session:
    """It holds no task or connection, since callers often give each call a new event loop."""

    def __init__(self, guarded: GuardedSandbox, request: CreateBashSessionRequest) -> None:
        self._guarded = guarded
        self._request = request
        self._shell = new_token()
        self._is_set_up = False
        self._program: Process | None = None
        self._unread = ""

    async def set_up(self) -> str:
        # Unquoted, as SWE-ReX has them, so that ~ and variables work.
        sources = [f"source {path}" for path in self._request.startup_source]
        script = "\n".join([_AS_IF_INTERACTIVE, *sources])
        timeout_s = max(self._request.startup_timeout, _HOUSEKEEPING_S)
        self._is_set_up = True
        result = await self._in_shell(script, timeout_s)
        if result.outcome == "timed_out":
            raise timed_out(script, timeout_s)
        return _plain(text_of(result.stdout_bytes))

    async def _in_shell(self, command: str, timeout_s: float | None) -> CommandResult:
        result = await self._guarded.run(
            command, timeout_s=timeout_s, shell=self._shell, merge_stderr=True
        )
        if result.shell_reset:
            self._is_set_up = False
        return result

    async def run(self, action: BashAction) -> BashObservation:
        if not self._is_set_up:
            await self.set_up()
        if action.is_interactive_command or action.is_interactive_quit:
            return await self._interact(action)
        await self._check_syntax(action.command)
        result = await self._in_shell(action.command, action.timeout)
        if result.outcome == "timed_out":
            raise timed_out(action.command, action.timeout)
        output = _plain(text_of(result.stdout_bytes))
        if action.check == "raise":
            raise_for_exit_code(action.command, result.exit_code, output, action.error_msg)
        return BashObservation(
            output=output,
            exit_code=None if action.check == "ignore" else result.exit_code,
            failure_reason="the shell ended, and a new one starts" if result.shell_reset else "",
        )

    async def _check_syntax(self, command: str) -> None:
        """Otherwise the lines before a mistake would run."""
        script = command.encode(errors="replace")
        result = await self._guarded.run(["bash", "-n"], stdin=script, timeout_s=_HOUSEKEEPING_S)
        if result.exit_code == 2:
            raise BashIncorrectSyntaxError(
                f"Command {command!r} is not valid bash:\n{result.stderr}",
                extra_info={"bash_stdout": result.stdout, "bash_stderr": result.stderr},
            )

    async def _interact(self, action: BashAction) -> BashObservation:
        patterns = [re.compile(pattern, re.DOTALL) for pattern in action.expect]
        program = await self._running_program()
        if program is None:
            program = self._program = await self._start_program(action.command)
        else:
            async with self._guarded.use():
                await program.write(f"{action.command}\n")
        try:
            before, matched = await asyncio.wait_for(
                self._read_until(program, patterns), action.timeout
            )
        except asyncio.TimeoutError:
            # A platform that is silent or broken must not pass for a slow program.
            async with self._guarded.use():
                await program.refresh()
            raise timed_out(action.command, action.timeout) from None
        # Programs that edit their own line echo it.
        output = _plain(before).lstrip().removeprefix(action.command.strip()).strip()
        return BashObservation(output=output, exit_code=0, expect_string=matched)

    async def _running_program(self) -> Process | None:
        """It may have ended since its last match, and what was typed at it would be lost."""
        if self._program is None:
            return None
        async with self._guarded.use():
            return self._program if (await self._program.refresh()).running else None

    async def _start_program(self, command: str) -> Process:
        """It gets the shell's folder, functions and exported variables."""
        state = await self._in_shell(_PRINT_STATE, _HOUSEKEEPING_S)
        script = f"{{ eval {shlex.quote(state.stdout)}; stty -echo; }} 2>/dev/null\n{command}"
        self._unread = ""
        async with self._guarded.use() as sandbox:
            return await sandbox.start(script, terminal=_TERMINAL)

    async def _read_until(
        self, program: Process, patterns: list[re.Pattern[str]]
    ) -> tuple[str, str]:
        """The output before the first match, with its pattern; or all, if the program ends."""
        async with self._guarded.use(), contextlib.aclosing(program.output()) as chunks:
            start = 0
            while True:
                found = [match for each in patterns if (match := each.search(self._unread, start))]
                if found:
                    first = min(found, key=lambda match: match.start())
                    before, self._unread = (
                        self._unread[: first.start()],
                        self._unread[first.end() :],
                    )
                    return before, first.re.pattern
                chunk = await anext(chunks, None)
                if chunk is None:
                    self._program = None
                    return self._unread, ""
                if len(self._unread) > MOST_OUTPUT_BYTES:
                    self._unread = self._unread[-MOST_OUTPUT_BYTES // 2 :]
                start = max(len(self._unread) - _LONGEST_MATCH, 0)
                self._unread += chunk.text

    async def interrupt(self, expect: list[str], wait_s: float, tries: int) -> BashObservation:
        """Types Ctrl-C at the interactive program, and kills it if that does not help.

        A plain command needs no interrupt: its timeout has ended it.
        """
        self._guarded.latch.check()
        program = self._program
        if program is None:
            return BashObservation(exit_code=0)
        patterns = [re.compile(pattern, re.DOTALL) for pattern in expect]
        for _ in range(tries):
            async with self._guarded.use():
                await program.write("\x03")
            with contextlib.suppress(asyncio.TimeoutError):
                before, matched = await asyncio.wait_for(
                    self._read_until(program, patterns), wait_s
                )
                output = _plain(before).strip()
                return BashObservation(output=output, exit_code=0, expect_string=matched)
        await self._end_program()
        return BashObservation(output=_plain(self._unread).strip(), exit_code=0)

    async def _end_program(self) -> None:
        program, self._program = self._program, None
        if program is not None:
            async with self._guarded.use():
                await program.kill()

    async def close(self) -> None:
        await self._end_program()
        await self._in_shell("kill -HUP $(jobs -p); exit", _HOUSEKEEPING_S)
