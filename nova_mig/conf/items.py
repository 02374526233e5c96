"""What the items of our list options may be. Each function raises ValueError for any other."""

import re
import uuid
from collections.abc import Callable

from oslo_config import types

from nova_mig.model.address import PciAddress
from nova_mig.model.labels import OUR_PREFIX
from nova_mig.model.layout import ClassRule
from nova_mig.rules.slices import notation

_CLASS = re.compile(r"VGPU|CUSTOM_(?:[A-Z0-9_]|\{profile\}){1,100}")
_TRAIT = re.compile(rf"(?!{OUR_PREFIX})CUSTOM_[A-Z0-9_]{{1,248}}")


class Checked(types.String):
    """An item_type for oslo.config."""

    def __init__(self, check: Callable[[str], str]) -> None:
        super().__init__()
        self._check = check

    def __call__(self, value: object) -> str:
        return str(self._check(str(value)))


def class_rule(text: str) -> ClassRule:
    pattern, _, name = (part.strip() for part in text.rpartition("="))
    model, _, profile = (part.strip() for part in pattern.partition("/"))
    if not (model and _CLASS.fullmatch(name)):
        raise ValueError(f"{text[:60]!r} is not a rule like *A100*40GB=CUSTOM_A100_{{profile}}")
    return ClassRule(model, profile or "*", name)


def address(text: str) -> PciAddress:
    return notation.address(text) or PciAddress(text)


def trait(text: str) -> str:
    if not _TRAIT.fullmatch(text):
        raise ValueError(
            f"{text[:40]!r} is not CUSTOM_ with capitals, digits and underscores after it, "
            f"outside {OUR_PREFIX}"
        )
    return text


def aggregate(text: str) -> str:
    return str(uuid.UUID(text))
