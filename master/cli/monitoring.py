"""Commands that say how a master is doing."""

import json
from pathlib import Path

import click

from bitdew.client import homes
from bitdew.commands import tell
from bitdew.errors import BitdewError
from master.cli import showing
from master.cli.operating import operator

_SCRAPE_CONFIG = """\
scrape_configs:
  - job_name: bitdew
    scheme: https
    static_configs:
      - targets: [{target}]
    tls_config:
      ca_file: {certificate}
      server_name: {name}
    authorization:
      credentials_file: {token}"""


@click.command()
@showing.json_option
def doctor(as_json: bool) -> None:
    """Test the address, sandbox, disk, clock and versions, and say what to do."""
    from bitdew.doctor.findings import report
    from master.doctor import examine

    report(examine(homes.home()), as_json)


@click.command()
def health() -> None:
    """Exit with 0 if the master on this machine can do its work, and else with 1."""
    from bitdew.doctor import contact
    from bitdew.doctor.findings import Verdict
    from bitdew.wire.operating import Examination

    api, login = operator()
    # A frozen master still accepts connections, and a call would wait for it for minutes.
    reached = contact.reach("master", login.address, login.pin, nearby=bool(login.store))
    if reached.verdict is not Verdict.OK:
        raise BitdewError(reached.found)
    if faults := api.call("GET", "/examination", Examination).faults:
        raise BitdewError("; ".join(f"{check}: {fault}" for check, fault in faults.items()))
    click.echo("ok")


@click.command()
@click.argument("folder", type=Path, metavar="DIR")
@click.option("--renew", is_flag=True, help="Make a new token; the old one stops working.")
def scraper(folder: Path, renew: bool) -> None:
    """Write the certificate and token for Prometheus into DIR, and print its configuration."""
    from bitdew.wire.credentials import write_private
    from bitdew.wire.operating import Scraper

    api, _ = operator()
    folder.mkdir(parents=True, exist_ok=True)  # before the old token is spent
    given = api.call("POST" if renew else "GET", "/scraper", Scraper)
    certificate, token = folder.absolute() / "bitdew.crt", folder.absolute() / "bitdew.token"
    certificate.write_text(given.certificate)
    write_private(token, given.token.encode())
    values = {
        "target": given.address,
        "certificate": certificate,
        "name": given.server_name,
        "token": token,
    }
    quoted = {key: json.dumps(str(value), ensure_ascii=False) for key, value in values.items()}
    click.echo(_SCRAPE_CONFIG.format_map(quoted))
    tell(f"Let Prometheus's user, and nobody else, read {token}.")


COMMANDS = [doctor, health, scraper]
