"""A real agent that notes each of its downloads in its home."""

import os
from pathlib import Path

from volunteer import cli
from volunteer.keeping import Keeper

download = Keeper._download


async def noted_download(self, chunk):
    await download(self, chunk)
    with Path(os.environ["BITDEW_VOLUNTEER_HOME"], "downloads").open("a") as notes:
        print(chunk.id, file=notes)


Keeper._download = noted_download
cli.main()
