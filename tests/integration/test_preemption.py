"""The short form of the preemption run; `make bench` has the full one."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from harness import preemption

CALM = preemption.Plan(rollouts=16, turns=8, concurrency=4)


def test_kills_of_the_trainer_and_the_server_lose_and_repeat_nothing(server, start_server):
    with ThreadPoolExecutor() as pool:
        undisturbed = pool.submit(preemption.run, server, "undisturbed", CALM)
        outcome = preemption.run(start_server(), "preempted", replace(CALM, kills=8))

    assert (outcome.lost, outcome.repeated) == (0, 0)
    assert outcome.rewards == undisturbed.result().rewards
    assert len(set(outcome.rewards.values())) == CALM.rollouts
    assert outcome.kills == outcome.kills_in_a_command == {"trainer": 4, "server": 4}
