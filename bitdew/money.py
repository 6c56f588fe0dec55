"""Amounts of money, in whatever currency the operator's prices are."""

from numbers import Real

from bitdew.errors import BitdewError

_MOST = 1e12


def money(amount: float) -> str:
    """With enough digits to tell a little from nothing."""
    return f"{amount:.2f}" if amount >= 0.1 or not amount else f"{amount:.4f}"


def check_money(name: str, amount: object) -> None:
    if isinstance(amount, bool) or not isinstance(amount, Real) or not 0 <= float(amount) <= _MOST:
        raise BitdewError(f"the {name} must be a number from 0 to 1e12, not {amount!r}")
