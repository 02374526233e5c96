"""Cards, profiles and layouts as people and nvidia-smi write them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.layout import Profile, SlicePosition
from nova_mig.rules.slices import solver

_ITEM = re.compile(r"([0-9][0-9a-z.+-]{0,30})(?::([0-9]{1,3}))?")


def slices(words: Iterable[str]) -> tuple[tuple[str, int], ...]:
    """Each PROFILE[:COUNT] in order. nvidia-smi puts MIG before a name, and also takes its ID."""
    text = re.sub(r"\s*:\s*", ":", " ".join(words).lower())
    # 3c.3g.40gb is a 3g.40gb slice with one compute instance that fills it, as all of ours have.
    text = re.sub(r"\b(\d+)c\.\1g\.", r"\1g.", text)
    tokens = [token for token in re.split(r"[\s,]+", text) if token not in ("", "mig")]
    found: Counter[str] = Counter()
    for token in tokens if tokens != ["none"] else ():
        if not (match := _ITEM.fullmatch(token)):
            raise ValueError(f"{token[:40]!r} is not PROFILE[:COUNT], such as 1g.5gb:7")
        found[match[1]] += int(match[2] or 1)
    return tuple(found.items())


def counts(profiles: Sequence[Profile], wanted: Iterable[tuple[str, int]]) -> Counter[int]:
    known = {key: p.id for p in profiles for key in (p.name.lower(), str(p.id))}
    found: Counter[int] = Counter()
    for name, number in wanted:
        if name not in known:
            if re.match(r"\d+c\.", name):
                raise LookupError(f"{name} is a part of a slice, and a vGPU takes a whole one")
            real = ", ".join(profile.name for profile in reversed(solver.largest_first(profiles)))
            raise LookupError(f"the card has no profile {name}; it has {real}")
        found[known[name]] += number
    return +found


def is_near(name: str, other: str) -> bool:
    """Whether two names can mean one profile. GB200's type of 24 GB is on its 1g.23gb slices."""
    one, two = (re.match(r"(\d+)g\.(\d+)gb", text) for text in (name, other))
    if not (one and two):
        return False
    return one[1] == two[1] and abs(int(one[2]) - int(two[2])) <= int(two[2]) / 10


def as_now(place: SlicePosition, profiles: Sequence[Profile]) -> SlicePosition:
    """A stored slice under its profile's present name. Drivers differ on the sizes in those."""
    units = place.profile.partition(".")[0]
    for profile in profiles:
        if (profile.id, profile.size, f"{profile.compute_units}g") == (
            place.profile_id,
            place.size,
            units,
        ):
            return replace(place, profile=profile.name)
    return place


def address(text: str) -> PciAddress | None:
    return PciAddress.parse(text) or PciAddress.parse(f"0000:{text.strip()}")


def by_size(place: SlicePosition) -> tuple[int, list[int]]:
    """The largest first, and 4g before 3g."""
    return -place.size, [-ord(letter) for letter in place.profile]


def spell(layout: Iterable[SlicePosition]) -> str:
    """As layout set takes it."""
    tally = Counter(place.profile for place in sorted(layout, key=by_size))
    return " ".join(name + (f":{n}" if n > 1 else "") for name, n in tally.items()) or "none"


def as_flavor(resource_class: str) -> str:
    return resource_class.removeprefix("CUSTOM_").lower().replace("_", "-")


def as_class(profile: str) -> str:
    """1g.5gb+me becomes 1G_5GB_ME, and 1g.5gb-me 1G_5GB_NO_ME."""
    return "_".join(re.findall("[A-Z0-9]+", re.sub(r"GB-ME$", "GB_NO_ME", profile.upper())))
