"""The schemes, by the name that a key file gives."""

from dlmark.schemes.base import Scheme
from dlmark.schemes.gumbel import Gumbel
from dlmark.schemes.pair import Pair
from dlmark.schemes.redgreen import RedGreen

SCHEMES: dict[str, type[Scheme]] = {"pair": Pair, "gumbel": Gumbel, "redgreen": RedGreen}
