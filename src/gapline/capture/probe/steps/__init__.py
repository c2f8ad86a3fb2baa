"""Finds the program's step, and runs a script that is woken as each step begins."""

from functools import partial

from .. import Orders
from . import observer, scripts
from .follower import Follower


def start(orders: Orders) -> None:
    if orders.observe:
        observer.start(orders)
    if orders.steps:
        Follower(orders, partial(scripts.record, orders), partial(scripts.record_a_while, orders)).start()
    else:
        Follower(orders, partial(scripts.count if orders.counting else scripts.time_in_turns, orders)).start()
