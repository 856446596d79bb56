"""The presets of `dlmark bench`. Each is a module here with `run(bench) -> Section`."""

PAPER = ("open-ended", "tasks", "redgreen", "bound", "tree-ring")
BEYOND = (
    "steady",
    "trade-off",
    "meaning",
    "compare",
    "edits",
    "reformatting",
    "locate",
    "tags",
    "false-positives",
    "sharpness",
    "samplers",
    "correctness",
    "json-answers",
    "variety",
    "forgery",
    "trace",
)
SPEED = (
    "step",
    "launches",
    "speed",
    "detection-speed",
    "scaling",
    "accelerator",
    "service",
    "serving",
    "neighbours",
    "scan",
)
PRESETS = (*PAPER, *BEYOND, *SPEED)
GROUPS = {"paper": PAPER, "beyond": BEYOND, "all": PRESETS}
