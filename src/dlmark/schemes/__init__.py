"""The schemes, by the name that a key file gives. Other packages add theirs by an entry point."""

from dlmark.errors import InputError, first_line
from dlmark.schemes.base import Scheme
from dlmark.schemes.layered import Layered
from dlmark.schemes.older.far import Far
from dlmark.schemes.older.gumbel import Gumbel
from dlmark.schemes.older.pair import Pair
from dlmark.schemes.older.redgreen import RedGreen
from dlmark.schemes.older.stem import Stem

ENTRY_POINTS = "dlmark.schemes"
DEFAULT_SCHEME = Layered.name
BUILT_IN: tuple[type[Scheme], ...] = (Layered, Pair, Stem, Far, Gumbel, RedGreen)
_known = {scheme.name: scheme for scheme in BUILT_IN}


def register(scheme: type[Scheme]) -> None:
    """Add a scheme for this process alone."""
    if _known.setdefault(scheme.name, scheme) is not scheme:
        raise InputError(f"there is another scheme called {scheme.name!r} already")


def scheme_names() -> list[str]:
    from importlib.metadata import entry_points  # slow, and of no use for a built-in scheme

    return list(dict.fromkeys([*_known, *sorted(entry_points(group=ENTRY_POINTS).names)]))


def find_scheme(name: str) -> type[Scheme]:
    if not isinstance(name, str) or name not in _known:
        register(_from_entry_point(name))
    return _known[name]


def _from_entry_point(name: str) -> type[Scheme]:
    from importlib.metadata import entry_points

    offers = {point.value: point for point in entry_points(group=ENTRY_POINTS, name=name)}
    if not offers:
        raise InputError(
            f"the scheme {name!r} is not installed; there are {', '.join(scheme_names())}"
        )
    if len(offers) > 1:  # picking one could read a key under the wrong scheme
        raise InputError(f"several packages offer the scheme {name!r}: {', '.join(offers)}")
    [point] = offers.values()
    try:
        scheme = point.load()
    except Exception as error:  # importing another package can raise anything
        raise InputError(f"the scheme {name!r} does not load: {first_line(error)}") from error
    if not (isinstance(scheme, type) and issubclass(scheme, Scheme) and scheme.name == name):
        raise InputError(f"{point.value} is not a dlmark Scheme called {name!r}")
    return scheme
