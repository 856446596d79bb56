"""What other people's sampling loops call to put the mark in: a mark for each row of a batch."""

import warnings
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Unpack

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dlmark.core.arrays import Floats, Ints, Rng
from dlmark.core.keywords import MarkingKeywords, SamplingKeywords
from dlmark.core.randomness import row_generator
from dlmark.core.settings import given, refuse_unknown
from dlmark.decoding.settings import Sampling
from dlmark.decoding.shortlists import add_bias
from dlmark.decoding.step import take_places, take_turns
from dlmark.decoding.turn import Turn
from dlmark.errors import InputError, ModelError
from dlmark.key import Key
from dlmark.marking.base import Commit, Mark
from dlmark.marking.plain import PlainMark
from dlmark.marking.policy import Marking, Plan
from dlmark.marking.start import start_mark

_STEP_SETTINGS = ("temperature", "top_k", "top_p", "remasking", "threshold", "alg_temp", "end_last")
_ONE_PLACE = Sampling(remasking="random")  # with one position, this order spares ranking it
_MOST_CALLS_WITHOUT_CHOICE = 32
_NO_LAW = "a law must hold finite probabilities, not logits, and not be all zero"


class Watermark:
    """The watermark's state for one batch of outputs. Make a new one for every batch.

    `key` is one key, or one for each row. A row is an output, and a position is a place in it;
    positions may start anywhere, but must not shift between calls. `where` is always an integer
    tensor [n, 2] of (row, position), as `chosen.nonzero()` gives it.

    `seed` makes the unkeyed randomness repeatable; it is mixed with each row's number, counted
    from `first_row`, and with its entry in `prompts`. The key's policy says whether it steers.
    Steering needs the `prompts`, as token ids, to spare what an answer copies from them, and it
    leaves `end_ids` alone. A `target_p` takes a short `length` into account.
    """

    def __init__(
        self,
        key: Key | Sequence[Key],
        *,
        seed: int | None = None,
        prompts: Sequence[Sequence[int]] | None = None,
        first_row: int = 0,
        length: int = 0,
        end_ids: Collection[int] = (),
        **marking: Unpack[MarkingKeywords],
    ) -> None:
        self._keys = list(key) if isinstance(key, Sequence) else [key]
        if not self._keys or not all(isinstance(one, Key) for one in self._keys):
            raise InputError("key must be a dlmark.Key, or one for each row")
        refuse_unknown(marking, MarkingKeywords.__annotations__)
        prompts = None if prompts is None else [list(map(int, ids)) for ids in prompts]
        self._shared, self._marking = isinstance(key, Key), Marking(**given(Marking, marking))
        self._plans = [self._marking.plan(one, has_prompt=bool(prompts)) for one in self._keys]
        if len({(plan.scheme.name, plan.scheme.method, plan.steers) for plan in self._plans}) > 1:
            raise InputError("the keys of one batch must all have the same scheme and policy")
        self.target_p, self.steers = self._plan.target_p, self._plan.steers
        self.every_step = not (self._plan.scheme.exact or self.boosts_logits)
        self._seed, self._prompts, self._first_row = seed, prompts, first_row
        self._length, self._end_ids = length, tuple(end_ids)
        self._marks: dict[int, Mark] = {}
        self._samplers: dict[int, Rng] = {}
        self._steps = 0
        self._has_boosted = False
        self._calls_without_choice: int | None = 0

    @property
    def exact(self) -> bool:
        """Whether the output has the law of the unwatermarked sampler."""
        return self._plan.exact

    @property
    def boosts_logits(self) -> bool:
        return self._plan.scheme.method.biases

    def check_temperature(self, temperature: float) -> None:
        """Refuse greedy decoding, unless it can be marked."""
        if not temperature and self._plan.needs_randomness:
            self._marking.plan(self._keys[0], is_greedy=True, has_prompt=bool(self._prompts))

    def check_rows(self, rows: int) -> None:
        if not self._shared and len(self._keys) != rows:
            raise InputError(f"there are {len(self._keys)} keys for {rows} rows")

    def step(
        self,
        logits: Tensor,
        masked: Tensor,
        *,
        quota: Tensor | int = 1,
        first_position: int = 0,
        **sampling: Unpack[SamplingKeywords],
    ) -> tuple[Tensor, Tensor]:
        """Choose positions and their tokens, under any scheme and order: `x[chosen] = tokens`.

        `logits` is [rows, positions, vocabulary], and `masked` [rows, positions] is true where a
        token may go. Each row commits its `quota`, and under the threshold order maybe more. If
        the columns are one block, `first_position` says where it starts. `sampling` takes
        temperature, top_k, top_p, remasking, threshold, alg_temp and end_last.
        """
        refuse_unknown(sampling, _STEP_SETTINGS)
        settings = Sampling().changed(**sampling)
        if settings.order.rewrites:
            raise InputError(f"step() commits tokens, and {settings.remasking} also rewrites them")
        self.check_temperature(settings.temperature)
        if logits.ndim != 3 or masked.shape != logits.shape[:2] or masked.dtype != torch.bool:
            raise InputError(
                "logits must be [rows, positions, vocabulary], and masked boolean [rows, positions]"
            )
        quotas = torch.as_tensor(quota).expand(len(masked)).tolist()
        masks = masked.cpu().numpy()
        turns = {
            row: self._turn(row, settings, columns + first_position, quotas[row])
            for row, is_masked in enumerate(masks)
            if len(columns := is_masked.nonzero()[0])
        }
        tokens = np.full(tuple(masked.shape), -1)
        if turns:
            outcomes = take_turns(list(turns.values()), *_table(logits.detach(), masks))
            for row, commits in zip(turns, outcomes, strict=True):
                if isinstance(commits, ModelError):
                    raise commits
                for position, token, _ in commits:
                    tokens[row, position - first_position] = token
        self._steps += 1
        chosen = tokens >= 0
        return torch.from_numpy(chosen).to(masked.device), torch.from_numpy(tokens[chosen]).to(
            logits.device
        )

    def commit(self, where: Tensor, law: Tensor, logits: Tensor | None = None) -> Tensor:
        """Draw each place's final token from `law` [n, vocabulary], a distribution of any sum.

        For a loop that chooses positions itself; `step` finds more evidence. If the choice depended
        on the sampled tokens, first multiply `law` by `same_choice(...)`. Steering chooses
        among the likely tokens of the `logits` from before temperature and filters, or else of
        `law`. So a greedy loop, whose `law` has one token, must pass them.
        """
        tokens = [commit.token for commit in self.commits(where, law, logits)]
        return torch.tensor(tokens, dtype=torch.long, device=law.device)

    def commits(self, where: Tensor, law: Tensor, logits: Tensor | None = None) -> list[Commit]:
        """As `commit`, but each says whether steering chose it."""
        if self.boosts_logits and not self._has_boosted:
            raise InputError(
                f"{self._keys[0].scheme} marks through the logits, so commit() alone would leave "
                "no mark; use step(), or pass the logits through boost() first"
            )
        if law.ndim != 2 or len(law) != len(where):
            raise InputError(f"a law has the shape [positions, vocabulary], not {list(law.shape)}")
        turns = [self._turn(row, _ONE_PLACE, np.array([at]), 1) for row, at in where.tolist()]
        if not turns:
            return []
        law, own_logits = law.detach(), None
        if self.steers and logits is not None:
            own_logits = logits.detach()
        drawn = []
        for commits in take_places(turns, law, own_logits):
            if isinstance(commits, ModelError):
                raise InputError(_NO_LAW)
            drawn += commits
        if own_logits is None and not self.boosts_logits:
            self._check_for_choice(law)
        return drawn

    def observe(self, where: Tensor, tokens: Tensor) -> None:
        """Note tokens that the detector will see but that were not drawn here, as around a gap."""
        for (row, position), token in zip(where.tolist(), tokens.tolist(), strict=True):
            self.mark(row).observe(position, token)

    def boost(self, where: Tensor, logits: Tensor, step: int) -> Tensor:
        """Logits [n, vocabulary] with the scheme's bias, as for `redgreen`. Steps start at 0."""
        if not self.boosts_logits:
            return logits
        self._has_boosted, boosted, done = True, logits.detach().clone(), 0
        for row, places in groupby(where.tolist(), lambda place: place[0]):
            positions = np.array([position for _, position in places])
            add_bias(self.mark(row), positions, boosted[done : done + len(positions)], step, 1)
            done += len(positions)
        return boosted

    def propose(self, where: Tensor, law: Tensor) -> Tensor:
        """For `every_step`: the paper's candidates, which are committed without a second draw."""
        if not self.every_step:
            raise InputError("propose() is for gumbel with every-step noise; use commit()")
        drawn = []
        for (row, position), own in zip(where.tolist(), _on_host(law), strict=True):
            mark, tokens = self.mark(row), own.nonzero()[0]
            assert isinstance(mark, PlainMark)
            drawn.append(mark.marker.propose(position, tokens, own[tokens]))
        return torch.tensor(drawn, dtype=torch.long, device=law.device)

    def pushed(self, row: int) -> int:
        """How many tokens of a row steering has changed."""
        return self._marks[row].tally.pushed if row in self._marks else 0

    def mark(self, row: int) -> Mark:
        if row not in self._marks:
            if not self._shared and row >= len(self._keys):
                raise InputError(f"there are {len(self._keys)} keys, and none for row {row}")
            self._marks[row] = start_mark(
                self._plans[0 if self._shared else row],
                self._generator(row, "watermark"),
                length=self._length,
                prompt=self._prompt(row),
                end_ids=self._end_ids,
            )
        return self._marks[row]

    @property
    def _plan(self) -> Plan:
        return self._plans[0]

    def _check_for_choice(self, law: Tensor) -> None:
        """Only until a law has offered one, since it waits for the device."""
        if self._calls_without_choice is not None:
            self._calls_without_choice += 1
            if (law > 0).sum() > len(law):
                self._calls_without_choice = None
            elif self._calls_without_choice == _MOST_CALLS_WITHOUT_CHOICE:
                warnings.warn(
                    "every law so far had one token, which leaves no mark unless the watermark "
                    "steers, and commit() is given the logits",
                    stacklevel=4,
                )

    def _turn(self, row: int, settings: Sampling, positions: Ints, quota: int) -> Turn:
        mark, rng = self.mark(row), self._sampler(row)
        return Turn(settings, positions, quota, self._steps, rng, mark, self._end_ids)

    def _sampler(self, row: int) -> Rng:
        if row not in self._samplers:
            self._samplers[row] = self._generator(row, "sampler")
        return self._samplers[row]

    def _generator(self, row: int, purpose: str) -> Rng:
        return row_generator(self._seed, self._first_row + row, purpose, self._prompt(row))

    def _prompt(self, row: int) -> Sequence[int]:
        if self._prompts and row >= len(self._prompts):
            raise InputError(f"there are {len(self._prompts)} prompts, and none for row {row}")
        return self._prompts[row] if self._prompts else ()


def _table(logits: Tensor, masks: NDArray[np.bool_]) -> tuple[Tensor, Ints]:
    """Logits [rows, positions, vocabulary] as one table, and the masks' rows in it.

    A block that was sliced from a longer canvas is not copied.
    """
    width, (row_step, position_step, token_step) = logits.shape[2], logits.stride()
    if (position_step, token_step) != (width, 1) or row_step % width:
        logits, row_step = logits.contiguous(), logits.shape[1] * width
    rows, positions = masks.nonzero()
    places = rows * (row_step // width) + positions
    return logits.as_strided((int(places.max()) + 1, width), (width, 1)), places


def _on_host(law: Tensor) -> Floats:
    if law.ndim != 2:
        raise InputError(f"a law has the shape [positions, vocabulary], not {list(law.shape)}")
    weights: Floats = law.detach().cpu().double().numpy()
    totals = weights.sum(axis=1, keepdims=True)
    if not ((totals > 0) & (totals < np.inf) & (weights >= 0)).all():
        raise InputError(_NO_LAW)
    shares: Floats = weights / totals
    return shares
