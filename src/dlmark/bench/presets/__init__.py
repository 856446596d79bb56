"""The presets of `dlmark bench`. Each is a module here with `run(bench) -> Section`."""

PAPER = ("open-ended", "tasks", "redgreen", "bound", "tree-ring")
BEYOND = (
    "steady",
    "compare",
    "edits",
    "reformatting",
    "locate",
    "tags",
    "false-positives",
    "low-entropy",
    "sharpness",
    "sharp-exact",
    "steering",
    "samplers",
    "correctness",
    "json-answers",
    "designs",
    "variety",
    "forgery",
)
SPEED = ("step", "speed", "detection-speed", "scaling", "accelerator", "service", "serving", "scan")
PRESETS = (*PAPER, *BEYOND, *SPEED)
GROUPS = {"paper": PAPER, "beyond": BEYOND, "all": PRESETS}
