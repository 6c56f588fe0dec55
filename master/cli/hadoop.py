"""The command that lets Hadoop and Spark use the grid as their storage."""

import click

from bitdew.errors import BitdewError


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=9870, show_default=True, help="0 picks one."
)
@click.option("--any-user", is_flag=True, help="Give every user of this machine your rights.")
def webhdfs(port: int, any_user: bool) -> None:
    """Serve your files to Hadoop and Spark on this machine, and print the address."""
    from bitdew.fs import BitdewFileSystem
    from master.webhdfs.operations import Operations
    from master.webhdfs.serving import HOST, Gateway

    fs = BitdewFileSystem()
    fs.info("/")  # so that a bad login is told here, and not in Java
    try:
        gateway = Gateway(port, Operations(fs).answer, any_user=any_user)
    except OSError as error:
        raise BitdewError(f"cannot listen on {HOST}:{port}: {error.strerror}") from None
    with gateway:
        click.echo(f"webhdfs://{HOST}:{gateway.server_address[1]}/")
        gateway.serve_forever()


COMMANDS = [webhdfs]
