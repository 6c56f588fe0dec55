"""Reads burst.toml. Whatever is wrong is refused here, by its key, before anything is rented."""

import dataclasses
import difflib
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from bitdew.commands import DURATION, SIZE
from bitdew.errors import BitdewError
from bitdew.wire.addresses import Address
from master.burst.keys import (
    PROVIDERS,
    Bytes,
    DaskKeys,
    Ec2Keys,
    Money,
    PolicyKeys,
    Seconds,
    SiteKeys,
)
from master.core.sites import NodeRole, Policy, Site

_FILE_BYTES = 1 << 20
_LEAST_MEMORY = 64 << 20
_LEAST_DISK = 1 << 20
_MOST_SECONDS = 10 * 365 * 86400
_SITE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,23}")
_POSITIVE = ("billing_step_seconds", "stop_seconds", "give_up_seconds", "lifetime_seconds")

S = TypeVar("S", bound=msgspec.Struct)


@dataclass(frozen=True)
class SiteConfig:
    site: Site
    """For the planner and the fleet."""
    keys: SiteKeys
    """For the provider."""


@dataclass(frozen=True)
class BurstConfig:
    budget: float
    """In all, across restarts."""
    policy: Policy
    sites: dict[str, SiteConfig]
    """By name, in the file's order. There is at least one."""


class _TopKeys(msgspec.Struct):
    budget: Money
    sites: dict[str, Any]
    policy: dict[str, Any] = {}


def load(path: Path) -> BurstConfig:
    with path.open("rb") as file:
        content = file.read(_FILE_BYTES + 1)
    try:
        if len(content) > _FILE_BYTES:
            raise BitdewError("it is larger than 1 MiB")
        return parse(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise BitdewError(f"{path}: save it as UTF-8") from None
    except BitdewError as error:
        raise BitdewError(f"{path}: {error}") from None


def parse(text: str) -> BurstConfig:
    try:
        top = _read(tomllib.loads(text), _TopKeys, "")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BitdewError(f"not valid TOML: {error}") from None
    if not top.sites:
        raise BitdewError("sites: name at least one, as [sites.NAME]")
    policy = _read(top.policy, PolicyKeys, "policy.")
    if _plain(policy.deadline) == 0:
        raise BitdewError("policy.deadline: must be more than 0")
    sites = {name: _site(name, table) for name, table in top.sites.items()}
    if len({name.lower() for name in sites}) < len(sites):
        raise BitdewError("sites: two names differ only in letter case")
    return BurstConfig(top.budget, Policy(_plain(policy.deadline), policy.disputes), sites)


def _site(name: str, table: object) -> SiteConfig:
    where = f"sites.{name}."
    if not isinstance(table, dict):
        raise BitdewError(f"sites.{name}: a site's keys go in a table of its own, as [sites.NAME]")
    if not _SITE_NAME.fullmatch(name):
        raise BitdewError(f'sites.{name}: a site\'s name is 1 to 24 letters, digits, "-" or "_"')
    table = {key: _folded(v) if key in ("provider", "role") else v for key, v in table.items()}
    provider = table.pop("provider", None)
    if provider is None:
        for key in difflib.get_close_matches("provider", table, 1):
            raise BitdewError(f"{where}{key}: no such key; did you mean provider?")
    if not isinstance(provider, str) or provider not in PROVIDERS:
        raise BitdewError(f"{where}provider: must be one of {', '.join(PROVIDERS)}")
    if table.get("role", NodeRole.ALL) not in list(NodeRole):
        raise BitdewError(f"{where}role: must be one of {', '.join(NodeRole)}")
    keys = _read(table, PROVIDERS[provider], where)
    for key, complaint in _complaints(keys):
        raise BitdewError(f"{where}{key}: {complaint}")
    shared = {
        field.name: _plain(getattr(keys, field.name))
        for field in dataclasses.fields(Site)
        if field.name not in ("name", "provider", "slots")
    }
    slots = (keys.slots or 1) if _computes(keys) else 0
    return SiteConfig(Site(name, provider, slots=slots, **shared), keys)


def _computes(keys: SiteKeys) -> bool:
    return keys.role in (NodeRole.COMPUTE, NodeRole.ALL)


def _complaints(keys: SiteKeys) -> Iterable[tuple[str, str]]:
    for key in _POSITIVE:
        if getattr(keys, key) == 0:
            yield key, "must be more than 0"
    if keys.min_nodes > keys.max_nodes:
        yield "min_nodes", "is more than max_nodes"
    if _computes(keys) and keys.slots == 0:
        yield "slots", f'must be at least 1 where the role is "{keys.role}"'
    if not _computes(keys) and keys.slots:
        yield "slots", f'a node whose role is "{keys.role}" runs no tasks'
    if keys.memory is not None and keys.memory < _LEAST_MEMORY:
        yield "memory", 'is less than 64 MiB: give it with a unit, such as "4GB"'
    if keys.disk is not None and 0 < keys.disk < _LEAST_DISK:
        yield "disk", 'is less than 1 MiB: give it with a unit, such as "20GB"'
    if keys.lifetime_seconds and keys.lifetime_seconds <= keys.boot_seconds + keys.stop_seconds:
        yield "lifetime_seconds", "leaves no time beyond boot_seconds and stop_seconds"
    for key in "master", "metadata_address":
        try:
            Address.parse(getattr(keys, key, None) or "unset:1")
        except BitdewError as error:
            yield key, str(error)
    for key, value in msgspec.structs.asdict(keys).items():
        # A no-break space, pasted from a web page, would spoil a `stop` only after the renting.
        if odd := re.search("[\0\N{NO-BREAK SPACE}]", "".join(_texts(value))):
            yield key.rstrip("_"), f"holds the invisible character {odd[0]!a}: type it again"
    for name in keys.env:
        if not name or "=" in name:
            yield "env", f"{name!r} is not a variable's name"
    for package in keys.packages:
        if re.match(r"\s*bitdew(?![\w.-])", package, re.IGNORECASE):
            yield "packages", "a node gets bitdew from its master, never from an index"
    if isinstance(keys, Ec2Keys) and keys.spot and keys.price_per_hour <= 0.001:
        yield "price_per_hour", "is also the highest bid for spot, which EC2 wants above 0.001"
    if isinstance(keys, DaskKeys) and (keys.tls_cert or keys.tls_key) and not keys.tls_ca_file:
        yield "tls_ca_file", "is required with tls_cert and tls_key"


def _texts(value: object) -> list[str]:
    if isinstance(value, dict):
        return [*value, *map(str, value.values())]
    return value if isinstance(value, list) else [str(value)]


def _read(table: dict[str, Any], kind: type[S], where: str) -> S:
    fields = {field.name.rstrip("_"): field for field in msgspec.structs.fields(kind)}
    values = {}
    for key, value in table.items():
        if key not in fields:
            raise BitdewError(f"{where}{key}: no such key{_hint(key, fields, where)}")
        try:
            values[fields[key].name] = msgspec.convert(value, fields[key].type, dec_hook=_quantity)
        except msgspec.ValidationError as error:
            raise BitdewError(f"{where}{key}: {_in_plain_words(error)}") from None
    for key, field in fields.items():
        if field.required and key not in table:
            place = "" if where else ", at the top of the file, above the first [table]"
            raise BitdewError(f"{where}{key}: is required{place}")
    return kind(**values)


def _hint(key: str, known: Iterable[str], where: str) -> str:
    if where and key in _TopKeys.__struct_fields__:
        return " here; it goes at the top of the file, above the first [table]"
    near = difflib.get_close_matches(key.lower(), known, 1)
    return f"; did you mean {near[0]}?" if near else ""


def _in_plain_words(error: msgspec.ValidationError) -> str:
    words = {"float": "a number", "int": "a whole number", "str": "text", "bool": "true or false"}
    words |= {"array": "a list", "object": "a table"}
    message = re.sub(r"`(\w+)( \| null)?`", lambda found: words.get(found[1], found[1]), str(error))
    return message[0].lower() + message[1:]


def _quantity(kind: type, value: object) -> object:
    quantity, most = (DURATION, _MOST_SECONDS) if kind is Seconds else (SIZE, 1 << 62)
    amount = (quantity.amount(value) or None) if isinstance(value, str) else value
    if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 <= amount <= most:
        example = '90 or "2h"' if kind is Seconds else '"20GB"'
        raise ValueError(f"{value!r} is not a {quantity.name} such as {example}")
    return Seconds(amount) if kind is Seconds else Bytes(amount)


def _plain(value: Any) -> Any:
    return float(value) if isinstance(value, Seconds) else value


def _folded(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value
