"""A fork of the warm interpreter does what `python3 main.py` does."""

import pytest
from harness.fncalls import call, output

# The interpreter reads it at its start, so a call that sets it gets a new one.
COLD = {"PYTHONHASHSEED": "0"}

PROGRAMS = {
    "names": "import sys; print(__name__, __file__, sys.argv, sys.path, sorted(globals()))",
    "streams": """
import os, sys
for s in sys.stdin, sys.stdout, sys.stderr:
    print(s.encoding, s.errors, s.line_buffering, s.seekable(), s.isatty())
print(os.fstat(0).st_size, open("/dev/stdin").read(), os.open("/", 0))""",
    "whole input": "print(open(0).read().split())",
    "traceback": "def f():\n    raise ValueError('x') from KeyError(1)\nprint('a')\nf()",
    "syntax": "print(1)\nif x\n",
    "exit code": "raise SystemExit(258)",
    "exit text": "exit('bye')",
    "interrupt": "raise KeyboardInterrupt",
    "hook": "import sys; sys.excepthook = lambda *e: print(e[0]); 1 / 0",
    "atexit": "import atexit; atexit.register(print, 'last'); print('first'); 1 / 0",
    "threads": """
import threading, time
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
threading.Thread(target=lambda: (threading.main_thread().join(), print("late"))).start()""",
    "closed files": "import os; os.closerange(3, 999); os.dup2(1, 63); exit(4)",
    "fork": "import os; exit(os.wait()[1] >> 8) if os.fork() else exit(5)",
    "patched os": "import os; os._exit = os.write = os.getpid = None; print(1); exit(3)",
    "tracing": "import sys; sys.settrace(lambda frame, *_: print(frame.f_code.co_name))",
    "unflushed": "out = open(1, 'w'); out.write('kept')",
    "replaced stdout": "import sys; print('a', flush=True); sys.stdout = open(1, 'w'); print('b')",
    "finalizer": "class A:\n    def __del__(self): print('gone')\na = A()",
    "c buffers": "import ctypes; ctypes.CDLL(None).printf(b'from c')",
    "multiprocessing": """
import multiprocessing
def square(n): return n * n
if __name__ == "__main__":
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.map(square, [2, 3]))""",
    "pickle": "import pickle\nclass A: pass\nprint(type(pickle.loads(pickle.dumps(A()))))",
    "unittest": "import unittest; unittest.main(testRunner=unittest.TextTestRunner(open('o','w')))",
    "own module": "import helper; print(helper.VALUE)",
    "hash": "print(hash('a'), list({'a', 'b', 'c'}))",
    "identity": """
import os, signal
print(os.getresuid(), os.getresgid(), os.getgroups(), os.getcwd(), sorted(os.environ.items()))
print([line for line in open("/proc/self/status") if line.startswith(("CapPrm", "NoNew", "SigI"))])
print(signal.getsignal(signal.SIGINT), signal.pthread_sigmask(signal.SIG_BLOCK, []))""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_warm_call_does_what_a_cold_one_does(server, name):
    fields = {"stdin": "a b\nc\n", "files": {"helper.py": "VALUE = 7"}}
    warm, cold = (call(server, PROGRAMS[name], env=env, **fields) for env in ({}, COLD))
    for field in ("stdout", "stderr", "outcome", "exit_code"):
        assert warm[field] == cold[field]


def test_output_that_cannot_be_flushed_is_a_failure(server):
    result = call(server, "import os; print('lost'); os.close(1)")
    assert (result["exit_code"], "Bad file descriptor" in result["stderr"]) == (120, True)


def test_modules_are_loaded_unless_a_variable_needs_a_new_interpreter(server):
    code = "import os, sys; print('heapq' in sys.modules, os.environ.get('A'))"
    assert output(server, code, env={"A": "b=c", "B": ""}) == "True b=c\n"
    assert output(server, code) == "True None\n"
    assert output(server, code, env=COLD) == "False None\n"


def test_a_calls_file_hides_a_loaded_module(server):
    assert output(server, "import heapq", files={"heapq.py": "print('mine')"}) == "mine\n"


def test_chosen_modules_are_loaded_once_and_reseeded_for_each_call(start_server, tmp_path):
    modules = {
        "noisy.py": "import os; print('x' * 200_000); TOKEN = os.urandom(8).hex()",
        "broken.py": "1 / 0",
        "numpy/__init__.py": "from . import random",
        "numpy/random.py": "import os\nstate = 0\ndef seed(): globals()['state'] = os.urandom(8)",
    }
    for name, text in modules.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    server = start_server('fncall.preload = ["absent", "broken", "noisy", "numpy", "random"]')
    server.import_layer(tmp_path, "modules", at="/usr/lib/python3/dist-packages")
    code = (
        "import noisy, numpy, random as r; print(noisy.TOKEN, r.random(), numpy.random.state.hex())"
    )
    runs = [output(server, code, layers=["modules"]).split() for _ in range(8)]
    tokens, own, numpys = (set(column) for column in zip(*runs, strict=True))
    assert len(tokens) < len(own) == len(numpys) == 8
    assert "ZeroDivisionError" in call(server, "import broken", layers=["modules"])["stderr"]


def test_calls_start_cold_if_the_modules_do_not_fit(start_server, tmp_path):
    (tmp_path / "greedy.py").write_text("held = b'x' * (200 << 20)")
    server = start_server('fncall.preload = ["greedy"]')
    server.import_layer(tmp_path, "modules", at="/usr/lib/python3/dist-packages")
    assert output(server, "print(1)", layers=["modules"], memory_limit_mb=64) == "1\n"
    assert "start cold" in server.log()
