"""The constants that the kernel shares with its twin."""

LEAST_KEYED = 1e-6  # of a race; a rarer outcome is not worth a clock

PLAUSIBLE_TOKENS = 16
POSITION_WEIGHT = 3.0  # passing over the surest position costs more than its own confidence shows
MOST_SCORE = 5.0  # evidence that rests on a few cells is lost with them
SWAP_COST = 0.05  # so that nothing is pushed for next to nothing
MOST_GAIN = 4.0  # in score, over all layers: an option that costs more is not worth working out
LOOK_AHEAD = 0.2  # the probability from which a masked neighbour's token is reckoned with
COMES_ANYWAY = 0.7  # of a position's mean gain: it is earned even if the position waits
COMMITS_AT_ONE_PRICE = 4  # within a step, which lets the kernel keep what it has worked out
