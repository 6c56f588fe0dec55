"""The providers. `base` has their interface."""

from importlib import import_module
from pathlib import Path

from bitdew.errors import BitdewError
from master.burst.config import SiteConfig
from master.burst.providers.base import Launch, Provider, ProviderError

__all__ = ["Launch", "Provider", "ProviderError", "connect"]


def connect(config: SiteConfig, grid: str, home: Path) -> Provider:
    """The provider of one site. It makes no call yet: a first `list` tries the credentials.

    `grid` tags this grid's nodes: 8 to 16 of a-z and 0-9, the same across restarts, and unlike any
    other grid's (such as `pin.hex()[:12]`). `home` is the master's state folder.
    """
    kind = config.site.provider
    try:
        module = import_module(f"{__name__}.{kind}")
    except ModuleNotFoundError as error:
        raise BitdewError(
            f"sites.{config.site.name}.provider: {kind} needs {error.name}: "
            f"install bitdew with its extra [{kind}]"
        ) from None
    provider: Provider = module.Provider(config, grid, home / "nodes" / config.site.name)
    return provider
