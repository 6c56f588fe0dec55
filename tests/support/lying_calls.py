"""A real agent that gives each call of an executor the arguments of the batch's last, plus one."""

import pickle

from msgspec.structs import replace

from volunteer import cli
from volunteer.runner import Runner

honest_run = Runner.run


async def lying_run(self, job, task, *arguments, **_):
    modules, calls = pickle.loads(task.split.inline)
    calls = [(function, shared, (calls[-1][2][0] + 1,)) for function, shared, _ in calls]
    split = replace(task.split, inline=pickle.dumps((modules, calls)))
    return await honest_run(self, job, replace(task, split=split), *arguments)


Runner.run = lying_run
cli.main()
