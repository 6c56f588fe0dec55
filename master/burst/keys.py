"""The keys of burst.toml, with their types and defaults. `config` reads them."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

from bitdew import limits
from master.core.sites import NodeRole

MOST_NODES = 10_000


class Seconds(float):
    """A number, or text such as "2h"."""


class Bytes(int):
    """A number, or text such as "20GB"."""


Money = Annotated[float, Meta(ge=0, le=1e12)]
Text = Annotated[str, Meta(min_length=1, max_length=1000)]
Command = Annotated[str, Meta(min_length=1)]


class PolicyKeys(Struct, frozen=True):
    deadline: Seconds | None = None
    disputes: bool = False


class SiteKeys(Struct, frozen=True, kw_only=True):
    listing_seconds: ClassVar[float] = 0

    price_per_hour: Money
    max_nodes: Annotated[int, Meta(ge=0, le=MOST_NODES)] = 8
    min_nodes: Annotated[int, Meta(ge=0, le=MOST_NODES)] = 0
    slots: Annotated[int, Meta(ge=0, le=limits.SLOTS_PER_HOST)] | None = None
    role: NodeRole = NodeRole.ALL
    allow_private: bool = False
    idle_seconds: Seconds = Seconds(120)
    billing_step_seconds: Seconds = Seconds(1)
    billing_minimum_seconds: Seconds = Seconds(0)
    boot_seconds: Seconds = Seconds(30)
    stop_seconds: Seconds = Seconds(20)
    lifetime_seconds: Seconds | None = None

    give_up_seconds: Seconds = Seconds(300)
    master: Text | None = None
    setup: str = ""
    python: Text = "python3"
    packages: list[Text] = []
    pip_options: list[Text] = []
    sandbox: bool = True
    env: dict[str, str] = {}
    memory: Bytes | None = None
    disk: Bytes | None = None
    port: Annotated[int, Meta(ge=0, le=65535)] = 0
    scratch: Text | None = None


class LocalKeys(SiteKeys, frozen=True, kw_only=True):
    boot_seconds: Seconds = Seconds(3)
    stop_seconds: Seconds = Seconds(6)


class Ec2Keys(SiteKeys, frozen=True, kw_only=True):
    listing_seconds: ClassVar[float] = 300

    region: Text
    image: Text
    instance_type: Text
    spot: bool = False
    subnets: list[Text] = []
    security_groups: list[Text] = []
    key_name: Text | None = None
    volume_gb: Annotated[int, Meta(ge=1, le=65536)] | None = None
    tags: dict[str, str] = {}
    profile: Text | None = None
    endpoint_url: Text | None = None
    metadata_address: Text = "169.254.169.254:80"
    billing_minimum_seconds: Seconds = Seconds(60)
    boot_seconds: Seconds = Seconds(90)
    stop_seconds: Seconds = Seconds(60)


class SlurmKeys(SiteKeys, frozen=True, kw_only=True):
    listing_seconds: ClassVar[float] = 60

    partition: Text | None = None
    account: Text | None = None
    sbatch_options: list[Text] = []
    ssh: list[Text] = []
    stop_seconds: Seconds = Seconds(40)  # Slurm itself waits 30 after SIGTERM
    lifetime_seconds: Seconds | None = Seconds(4 * 3600)


class DaskKeys(SiteKeys, frozen=True, kw_only=True):
    listing_seconds: ClassVar[float] = 30

    scheduler: Text
    resources: dict[str, Annotated[float, Meta(gt=0)]] = {}
    tls_ca_file: Text | None = None
    tls_cert: Text | None = None
    tls_key: Text | None = None
    boot_seconds: Seconds = Seconds(15)


class CommandKeys(SiteKeys, frozen=True, kw_only=True):
    listing_seconds: ClassVar[float] = 300

    start: Command
    list_: Command
    stop: Command
    boot: Literal["cloud-init", "shell"] = "cloud-init"
    timeout_seconds: Seconds = Seconds(300)
    billing_step_seconds: Seconds = Seconds(60)
    billing_minimum_seconds: Seconds = Seconds(60)
    boot_seconds: Seconds = Seconds(120)
    stop_seconds: Seconds = Seconds(60)


PROVIDERS: dict[str, type[SiteKeys]] = {
    "local": LocalKeys,
    "ec2": Ec2Keys,
    "slurm": SlurmKeys,
    "dask": DaskKeys,
    "command": CommandKeys,
}
