"""Finds the program's step, and runs a script that is woken as each step begins."""

from functools import partial

from .. import Orders
from . import scripts
from .follower import Follower


def start(orders: Orders) -> None:
    Follower(orders, partial(scripts.record if orders.steps else scripts.time_in_turns, orders)).start()
