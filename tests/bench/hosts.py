"""The host that the benchmarks share."""

from tests.support import scenarios as s

CARDS = [f"0000:{bus:02x}:00.0" for bus in range(0x41, 0x49)]


def eight_cards(mapped=16, **more):
    return cards(CARDS, mapped, **more)


def cards(addresses, mapped=16, first=1, **more):
    """Each has seven slices, a provider on each mapped VF, and one stopped server."""
    vfs = [s.vf(number, card) for card in addresses for number in range(mapped)]
    held = list(enumerate((s.vf(0, card) for card in addresses), first))
    return s.host(
        {s.TYPE_1G: vfs},
        {s.CLASS_1G: vfs},
        [s.gpu(s.SEVEN, card) for card in addresses],
        mdevs=[s.mdev(number, vf, s.TYPE_1G) for number, vf in held],
        servers=[s.server(number, "stopped", [vf], [number]) for number, vf in held],
        **more,
    )
