"""Shares the GPU model between the threads that serve /sys, NVML and QEMU."""

import threading

from nova_mig.lab.gpu import Card, Machine


class Driver:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.clients: dict[object, set[Card]] = {}  # The cards that each has open in NVML.
        self.lock = threading.Condition()

    def is_stuck(self, card: Card) -> bool:
        """The real driver has one lock for all cards, which a hung one may or may not hold."""
        return card.fault == "hang" or any(other.fault == "jam" for other in self.machine.cards)

    def enter(self, card: Card) -> None:
        """Called with the lock held. Blocks for as long as the card is stuck."""
        self.lock.wait_for(lambda: not self.is_stuck(card))

    def is_open(self, card: Card, *, but_for: object = None) -> bool:
        return any(card in cards for client, cards in self.clients.items() if client is not but_for)
