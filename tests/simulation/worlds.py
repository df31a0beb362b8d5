"""Logs of lists, a world whose every figure is known, and a simulator that is fitted once for all tests."""

from functools import cache

import polars as pl
import torch
from sketches import EVENTS
from torch.nn import functional

import sparrec
from sparrec.simulation.clickbait import clickbait_shop
from sparrec.simulation.visits import Responder, World


def lists_of(**visits):
    """`anna="a1- b2 | c1$"` is a list with a skipped in position 1 and b viewed, then one whose c is bought."""
    rows = [
        (user, word[0], EVENTS[word[1:].lstrip("0123456789")], number, int(word[1:].rstrip("+$-") or -1))
        for user, visit in visits.items()
        for number, shown in enumerate(visit.split("|"))
        for word in shown.split()
    ]
    frame = pl.DataFrame(rows, schema=["user_id", "item_id", "event", "list_id", "position"], orient="row")
    return frame.with_columns(pl.col("position").replace(-1, None))


class Certain(Responder):
    """Buys item 0, clicks items 1 and 2, skips the rest, and leaves after the given number of lists."""

    def __init__(self, lists):
        super().__init__()
        self.lists = lists

    def probabilities(self, states, lists):
        return functional.one_hot((lists == 0).long() + (lists <= 2).long(), 3).float()

    def leaving(self, states, steps, reactions):
        return (steps + 1 >= self.lists).float()


def certain_world(leaves_after=2, longest=3, **rules):
    """Of 8 items and 2 slots. Each visitor comes with a liking for item 7."""
    values, openings, known = torch.tensor([0.0, 1, 5]), torch.tensor([[-1, -1, 7]]), torch.ones(8, dtype=torch.bool)
    return World(Certain(leaves_after), values, openings, known, slots=2, longest=longest, **rules)


@cache
def clickbait_simulator():
    return sparrec.Simulator(dim=4, epochs=8).fit(clickbait_shop(600, items=40)[0], progress=False)
