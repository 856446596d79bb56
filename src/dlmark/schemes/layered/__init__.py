"""The default key: pairs of tokens, which outlast edits, and a seal over longer runs."""

from dlmark.schemes.layered.scheme import Layered

__all__ = ["Layered"]
