"""A waiting interpreter. Each fork of it becomes one call, and acts as `python3 main.py` does.

It runs on the image's Python, from 3.7 on. It never reads a call's code or input: only a fork does.
Every page that a fork touches costs a fault, so this imports little, and does all it can ahead.
"""

import _io
import _signal
import _socket
import atexit
import builtins
import gc
import os
import sys

CALLER = int(sys.argv[1])
FILE = sys.argv[2]
FOLDER = os.getcwd()
PATH = FOLDER + "/" + FILE
CONTROL = _socket.socket(fileno=3)
EXIT = os._exit  # A call may replace the module's.
WORKER = 63  # A fork's socket to the worker, out of the way of the call's own files.
REHEARSAL = b"def f(n):\n  return [str(i) for i in range(n)]\nprint(*f(0), end='')\n"


def load(names):
    has_script_folder = sys.path[:1] == [""]
    del sys.path[:has_script_folder]
    for name in names:
        # One that the image lacks, or that is broken, is left to fail in the call that imports it.
        attempt(lambda name=name: __import__(name))
    if has_script_folder:
        sys.path.insert(0, FOLDER)
    sys.argv[:] = [FILE]
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[1:] = [FILE]


def make_main():
    main = type(sys)("__main__")
    main.__annotations__ = {}
    main.__builtins__ = builtins
    main.__file__ = PATH
    main.__cached__ = None
    main.__loader__ = sys.modules["_frozen_importlib_external"].SourceFileLoader("__main__", PATH)
    sys.modules["__main__"] = main


def serve():
    """Returns only in a fork, with the descriptors of its streams and its orders."""
    CONTROL.send(b"loaded")
    space = _socket.CMSG_SPACE(4 * 4)
    while True:
        _, passed, _, _ = CONTROL.recvmsg(8, space)
        if not passed:
            os._exit(0)
        descriptors = memoryview(passed[0][2]).cast("i").tolist()
        child = os.fork()
        if child == 0:
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
        while True:
            # A call can give this process more children, or have it told of its stops.
            pid, status, usage = os.wait4(-1, 0)
            if pid == child and not os.WIFSTOPPED(status):
                break
        CONTROL.send(b"ended %d %d" % (status, usage.ru_maxrss))


def reseed():
    """`random` does this by itself."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def read_orders():
    """They follow their length. The first read is small, since most orders are."""
    text = os.read(WORKER, 400)
    while len(text) < 8 + int(text[:8]):
        text += os.read(WORKER, 65536) or os._exit(1)
    return text[8:].split(b"\0")


def become_call(descriptors):
    """Waits for the call. Gives whether it is to be run and not only compiled, and identity()."""
    for descriptor, number in zip(descriptors, (0, 1, 2, WORKER)):  # noqa: B905
        os.dup2(descriptor, number, number != WORKER)
        os.close(descriptor)
    os.setsid()
    os.setresgid(CALLER, CALLER, CALLER)
    os.setresuid(CALLER, CALLER, CALLER)
    reseed()
    rehearse()
    own = identity()
    CONTROL.send(b"waiting %d" % os.getpid())
    CONTROL.close()

    mode, *entries = read_orders()
    for entry in entries:
        name, is_variable, value = entry.partition(b"=")
        if is_variable:
            os.environb[name] = value
        elif name in LOADED_NAMES and mode == b"run":
            # One of the call's files hides a module that is already loaded. Variables come first.
            os.execv(sys.executable, [sys.executable, FILE])
    return mode == b"run", own


def rehearse():
    """Takes the page faults of a call while nobody is waiting."""
    exec(compile(REHEARSAL, PATH, "exec"), {})
    with open(os.devnull, "rb", buffering=0) as empty:
        empty.read().split(b"\0")
    flush_files()
    flush_streams()
    gc.collect()


def exit_code_of(error):
    """Reports it as the interpreter would. A negative code is a signal."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) & 255 if abs(error.code or 0) < 1 << 63 else 255
        attempt(lambda: print(error.code, file=sys.stderr or sys.__stderr__))
        return 1
    error.__traceback__ = error.__traceback__.tb_next
    details = type(error), error, error.__traceback__
    sys.last_type, sys.last_value, sys.last_traceback = details
    flush_streams()
    try:
        sys.excepthook(*details)
    except SystemExit as leaving:
        return exit_code_of(leaving)
    except BaseException:
        attempt(lambda: sys.__excepthook__(*details))
    return -_signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1


def attempt(action):
    try:
        action()
    except BaseException:
        return False
    return True


def flush_streams():
    """Gives what standard output raised, if anything."""
    failure = None
    for name in ("stderr", "stdout"):
        stream = getattr(sys, name, None)
        try:
            if stream is not None and not getattr(stream, "closed", False):
                stream.flush()
        except BaseException as error:
            failure = error if name == "stdout" else None
    return failure


def flush_files():
    """The collector may close a file before the buffer that lies over it."""
    for file in filter(_io._IOBase.__instancecheck__, gc.get_objects()):
        attempt(file.flush)


def finish(code):
    """The visible part of the interpreter's own ending, which would touch every page."""
    modules = sys.modules
    if "threading" in modules:
        attempt(modules["threading"]._shutdown)
    atexit._run_exitfuncs()
    failure = flush_streams()
    if failure:
        attempt(lambda: print(f"Exception ignored in: {sys.stdout!r}", file=sys.stderr))
        attempt(lambda: print(f"{type(failure).__name__}: {failure}", file=sys.stderr))
        code = 120
    flush_files()

    imported = () if len(modules) == len(LOADED) else modules.keys() - LOADED
    if "ctypes" in modules or any(is_extension(modules[name]) for name in imported):
        attempt(lambda: __import__("ctypes").CDLL(None).fflush(None))
    # So that their objects' __del__ methods run.
    sys.last_type = sys.last_value = sys.last_traceback = None
    for name in ("__main__", *imported):
        modules.pop(name, None)
    gc.collect()
    flush_streams()
    for stream in STREAMS:
        attempt(stream.flush)
    return code


def leave(code):
    if code < 0:
        _signal.signal(-code, _signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    elif identity() == IDENTITY:
        # Freeing this process takes longer than most calls do, and the answer need not wait for it.
        os.write(WORKER, b"%c" % code)
        os.read(WORKER, 1)


def identity():
    """The call may have forked, or have put a file of its own in the socket's place."""
    return os.getpid(), os.fstat(WORKER)[1:3]


def is_extension(module):
    """One that may have printed through the C library's own buffers."""
    file = module.__dict__.get("__file__") if type(module) is type(sys) else None
    return isinstance(file, str) and file.endswith(".so") and "/lib-dynload/" not in file


SELF = sys.modules["__main__"]
STREAMS = sys.stdout, sys.stderr
load(sys.argv[3:])
# Several times, until the interpreter has filled its caches and specialised this code.
for _ in range(10):
    rehearse()
LOADED = frozenset(sys.modules)
LOADED_NAMES = frozenset(map(os.fsencode, LOADED))
# A fork's collections then leave all these objects' pages alone. The call's module stays out, or
# its objects could never be collected.
gc.collect()
gc.freeze()
make_main()

is_run, IDENTITY = become_call(serve())
exit_code = 0
# At the top level, so that just one frame lies under the call's.
try:
    with open(PATH, "rb", buffering=0) as source:
        program = compile(source.read(), PATH, "exec", dont_inherit=True)
except BaseException as error:
    is_run = False
    exit_code = exit_code_of(error)
try:
    if is_run:
        exec(program, sys.modules["__main__"].__dict__)
except BaseException as error:
    exit_code = exit_code_of(error)
try:
    if sys.gettrace() or sys.getprofile():
        sys.settrace(None)
        sys.setprofile(None)
    exit_code = finish(exit_code)
    leave(exit_code)
finally:
    # Also if the call has broken something that the ending uses.
    EXIT(exit_code)
