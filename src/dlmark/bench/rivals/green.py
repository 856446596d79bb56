"""What the green-list rivals share: a cell is green by chance, and the test is binomial."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from dlmark.core.arrays import Floats, Ints
from dlmark.core.settings import Settings, setting
from dlmark.core.tails import log_binomial_tail
from dlmark.schemes.base import ID_LIMIT, NO_CELL, Marker, Method, Scheme, Score, distinct

UNKNOWN = -1


@dataclass(frozen=True)
class GreenSettings(Settings):
    gamma: float = setting(0.25, "the green share", above=0, below=1)
    delta: float = setting(4.0, "the boost of a green token", least=0, below=100)


class GreenScheme(Scheme):
    Settings = GreenSettings
    method = Method.BIAS
    tolerates_noise = True

    @abstractmethod
    def cells(self, ids: Ints) -> Ints:
        """Those of a whole text."""

    def green(self, cells: Ints) -> Floats:
        green: Floats = (self.noise.at(cells, 0) < self.settings.gamma).astype(np.float64)
        return green

    def score(self, ids: Ints) -> Score:
        if not len(cells := distinct(self.cells(ids))):
            return Score()
        hits, count, gamma = int(self.green(cells).sum()), len(cells), self.settings.gamma
        z = (hits - gamma * count) / math.sqrt(count * gamma * (1 - gamma))
        return Score(log_binomial_tail(hits, count, gamma), count, hits / count, z)


class GreenMarker(Marker):
    """By default, a token has a cell with each known neighbour."""

    def __init__(self, scheme: GreenScheme) -> None:
        super().__init__()
        self.scheme = scheme

    def cells(self, positions: Ints, tokens: Ints) -> Ints:
        left, right = (self.neighbours(positions, side) for side in (-1, 1))
        cells = np.stack([pairs(left, tokens), pairs(tokens, right)])
        return np.where(np.stack([left, right]) == UNKNOWN, NO_CELL, cells)

    def neighbours(self, positions: Ints, side: int) -> Ints:
        return np.array([self.known.get(at + side, UNKNOWN) for at in positions.tolist()])

    def uniforms(self, cells: Ints) -> Floats:
        return self.scheme.noise.at(cells, 0)

    def scores(self, cells: Ints) -> Floats:
        return self.scheme.green(cells)

    def gains(self, position: int, tokens: Ints) -> Floats:
        """The green cells that each token would add here."""
        cells = self.cells(np.full(len(tokens), position), tokens)
        gains: Floats = np.where(cells == NO_CELL, 0, self.scores(cells)).sum(axis=0)
        return gains


def pairs(firsts: Ints | int, seconds: Ints | int) -> Ints:
    return np.asarray(firsts * ID_LIMIT + seconds)
