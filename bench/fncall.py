"""How fast FnCalls are. The peer takes turns with dsec, to share the noise."""

import contextlib
import subprocess
import time
from collections.abc import Iterator

from .api import Api, Timer
from .report import Row, compared
from .setting import Scale, running_server
from .timing import PAUSE_S, Samples, share_out

CODE = "print(1)"
# Debian's, as in `base`. A virtual environment's would start more slowly.
PEER = ["/usr/bin/python3", "-c", CODE]
CALLS_A_SECOND = 500


class FnCallApi(Api):
    def call(self, timer: Timer = contextlib.nullcontext) -> None:
        body = {"image": "base", "language": "python", "code": CODE}
        result = self._call("POST", "", body, timer, under="/v1/fncalls")
        if result["stdout"] != "1\n":
            raise RuntimeError(f"{CODE} gave {result}")


def fncall(scale: Scale) -> list[Row]:
    paced, unpaced, cold = Samples(), Samples(), Samples()
    count = scale.of(5000)
    with running_server() as server, FnCallApi(server) as api:

        def call_in_turns(turns: Iterator[int]) -> None:
            with FnCallApi(server) as own:
                for _ in turns:
                    own.call()

        api.call()
        for _ in range(scale.of(300)):
            time.sleep(PAUSE_S)
            api.call(paced.take)
            time.sleep(PAUSE_S)
            with cold.take():
                subprocess.run(PEER, stdout=subprocess.PIPE, check=True)
        for _ in range(scale.of(1000)):
            api.call(unpaced.take)
        start = time.perf_counter()
        share_out(count, call_in_turns)
        rate = count / (time.perf_counter() - start)
    return [
        compared("A trivial Python FnCall", paced, "python3 -c", cold, times_faster=5),
        compared("The same, back to back", unpaced, "python3 -c", cold),
        Row(
            measure="Python FnCalls, sustained",
            dsec=f"{rate:,.0f} a second",
            target=f"{CALLS_A_SECOND} a second",
            met=rate >= CALLS_A_SECOND,
            figures={"calls_a_second": rate, "calls": count},
        ),
    ]
