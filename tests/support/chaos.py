"""Kills the master and agents at random while jobs run."""

import hashlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

from bitdew import Job

KEYS, RECORDS = 5, 24


def run_rounds(cluster, rounds, seed):
    rng = random.Random(seed)
    cluster.serve()
    agents, grid = [cluster.volunteer(name) for name in ("ada", "bob", "cyd")], cluster.grid
    for number in range(rounds):
        size = rng.choice([10, 60_000])  # outputs that ride with their report, and ones that stay

        def blocks(n, size=size, salt=number):
            time.sleep(0.02)
            return [
                (key, random.Random(f"{salt} {n} {key}").randbytes(size)) for key in range(KEYS)
            ]

        def digest(key, values):
            yield key, hashlib.sha256(b"".join(values)).digest()

        outputs = [dict(blocks(n)) for n in range(RECORDS)]
        expected = {k: v for key in range(KEYS) for k, v in digest(key, (o[key] for o in outputs))}
        handle = grid.submit(Job(blocks, reduce=digest, fan_in=5, partitions=2), range(RECORDS))
        with ThreadPoolExecutor(1) as waiter:
            waiting = waiter.submit(handle.wait, 120)
            time.sleep(rng.uniform(0.05, 0.7))  # the moment of the kill, not a wait for anything
            victims = rng.sample([cluster.master, *agents], rng.randint(1, 2))
            for victim in victims:
                victim.kill()
            for victim in victims:
                if victim is cluster.master:
                    cluster.serve(listen=cluster.login.address)
                else:
                    victim.start()
            status = waiting.result()
        assert (status.state, status.disputes) == ("done", 0), f"round {number}: {status}"
        assert dict(handle.result()) == expected, f"round {number}"
        handle.forget()
