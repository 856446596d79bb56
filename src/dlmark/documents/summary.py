"""The counts over many results, for the command, a scan and the service alike."""

from collections import Counter
from typing import Any

from dlmark.documents.base import Problem, Skipped
from dlmark.documents.judging import Judged
from dlmark.documents.likeness import Groups, bands_of

_COUNTS = ("documents", "flagged", "confirmed", "partial", "too_short", "incomplete", "problems")
_RARE_COUNTS = ("compromised", "not_fully_checked", "not_judged", "not_copied")
_NOTES = ("caveats", "compromised_since", "keys_not_tried", "left_out")
_MOST_LEFT_OUT = 50  # a file may call the fields of each row differently


class Summary:
    def __init__(self, fpr: float) -> None:
        self.fpr = fpr
        self.counts: Counter[str] = Counter()
        self._notes: dict[str, set[str]] = {name: set() for name in _NOTES}
        self._groups = Groups()
        self._grouped = 0
        self.negatives = 0  # of the results that were added one by one

    def add(self, result: Judged) -> list[int] | None:
        """Gives the bands of a flagged text, which a tally holds."""
        if isinstance(result, Problem):
            self.counts["not_judged" if isinstance(result, Skipped) else "problems"] += 1
            return None
        document, found = result
        self.counts["documents"] += 1
        self.counts["flagged"] += found.watermarked
        self.counts["confirmed"] += found.confirmed
        self.counts["partial"] += found.partial
        self.counts["too_short"] += found.too_short
        self.counts["incomplete"] += bool(document.unread)
        self.counts["compromised"] += found.compromised_since is not None
        self.counts["not_fully_checked"] += not (found.fully_checked or found.watermarked)
        self._notes["keys_not_tried"].update(found.keys_not_tried)
        if len(self._notes["left_out"]) < _MOST_LEFT_OUT:
            self._notes["left_out"].update(document.left_out)
        self.negatives += found.is_negative
        if not found.watermarked:
            return None
        self._notes["caveats"].update(filter(None, [found.caveat]))
        self._notes["compromised_since"].update(filter(None, [found.compromised_since]))
        self._add_bands(bands := bands_of(document.text))
        return bands

    def tally(self, bands: list[list[int]]) -> dict[str, Any]:
        """What `add_tally` of another summary takes."""
        return {**self.counts, **self._sorted_notes(), "bands": bands}

    def add_tally(self, tally: dict[str, Any]) -> None:
        """One from an earlier release lacks some of the names."""
        self.counts.update({name: tally.get(name, 0) for name in (*_COUNTS, *_RARE_COUNTS)})
        for name, notes in self._notes.items():
            notes.update(tally.get(name, ()))
        for bands in tally.get("bands", ()):
            self._add_bands(bands)

    def _add_bands(self, bands: list[int]) -> None:
        self._groups.add(bands)
        self._grouped += 1

    def _sorted_notes(self) -> dict[str, list[str]]:
        return {name: sorted(notes) for name, notes in self._notes.items() if notes}

    def to_dict(self) -> dict[str, Any]:
        return {
            **{name: self.counts[name] for name in _COUNTS},
            **{name: self.counts[name] for name in _RARE_COUNTS if self.counts[name]},
            **self._sorted_notes(),
            "flagged_groups": self.counts["flagged"] - self._grouped + self._groups.count,
            "fpr": self.fpr,
            "expected_by_chance": self.fpr * self.counts["documents"],
        }


def sentences(summary: dict[str, Any]) -> list[str]:
    lines = [
        f"{summary['flagged']:,} of {summary['documents']:,} documents flagged. {_alarms(summary)}"
    ]
    if (groups := summary["flagged_groups"]) < summary["flagged"]:
        lines.append(
            f"The flagged texts form only {groups:,} group(s) of near-identical ones. Copies get "
            "the same verdict, right or wrong, so count each group as one finding."
        )
    if summary["flagged"] and not summary["confirmed"]:
        lines.append("None of the flagged was confirmed.")
    elif summary["flagged"]:
        lines.append(
            f"{summary['confirmed']:,} of the flagged {_was(summary['confirmed'])} confirmed, "
            "which means that the marked wording comes in large part from the key's model."
        )
    untried, since = (
        ", ".join(summary.get(n, ())) for n in ("keys_not_tried", "compromised_since")
    )
    others = {
        "compromised": f"flagged under a key that is compromised since {since}",
        "not_fully_checked": "not fully checked",
        "partial": "marked only in part",
        "too_short": "too short to judge",
        "incomplete": "judged without a part that was not read, such as a picture",
        "not_judged": "skipped on purpose",
    }
    lines += [
        f"{count:,} {_was(count)} {words}."
        for name, words in others.items()
        if (count := summary.get(name))
    ]
    if left_out := summary.get("left_out"):
        lines.append(f"These columns hold prose, but were not checked: {', '.join(left_out)}.")
    return lines + [f"These keys could not be tried: {untried}."] * bool(untried)


def _alarms(summary: dict[str, Any]) -> str:
    rate = f"At most 1 in {1 / summary['fpr']:,.0f} unmarked texts is flagged by mistake"
    if summary["fpr"] > 0.1:
        rate = f"Up to {summary['fpr']:.0%} of unmarked texts are flagged by mistake"
    if (expected := summary["expected_by_chance"]) >= 0.5:
        return f"{rate}, so about {expected + 1e-9:,.0f} of this many could be."
    return f"{rate}."


def _was(count: int) -> str:
    return "was" if count == 1 else "were"
