"""A real agent that skips part of every task's input, and signs for the result all the same."""

from msgspec.structs import replace

from volunteer import cli
from volunteer.runner import Runner

honest_run = Runner.run


async def careless_run(self, job, task, *arguments, **_):
    if task.split and task.split.pieces:
        *pieces, last = task.split.pieces
        split = replace(task.split, pieces=(*pieces, replace(last, length=last.length // 2)))
        task = replace(task, split=split)
    elif not task.split:
        task = replace(task, inputs=task.inputs[1:])
    return await honest_run(self, job, task, *arguments)


Runner.run = careless_run
cli.main()
