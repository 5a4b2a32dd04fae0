"""The commands. `bench step` lives in `commands/bench_step.py`, and is imported only when it is run."""

VERBS = {
    "demo": "Try everything on a built-in task: train, benchmark, profile, rank and report",
    "doctor": "Show what is installed, and what competes for the machine",
    "tasks": "List the tasks that can run here",
    "bench step": "Measure how fast a task steps",
    "bench train": "Measure how fast a task trains",
    "bench startup": "Show where start-up time goes",
    "bench ops": "Count a step's operations and GPU syncs, by source line",
    "bench micro": "Time an asset's setters, writers and properties",
    "bench command": "Measure the time and resources of any command",
    "suite": "Run a set of benchmarks, here or on Slurm",
    "compare": "Say whether a candidate's benchmarks are slower than a baseline's",
    "ab": "Interleave launches of two commands, then compare them",
    "history": "Follow each benchmark over time, and find when it changed",
    "profile run": "Record how long chosen functions take in any command",
    "profile check": "Check that every function in a trace file still exists",
    "profile show": "Show where a profile's time went",
    "profile diff": "Show what changed between profiles",
    "train": "Train a policy with rsl_rl, skrl, rl_games or Stable-Baselines3",
    "play": "Watch or film a checkpoint",
    "eval": "Score one checkpoint",
    "rank": "Rank checkpoints and recommend one",
    "robustness": "Find the delay, noise, push or payload at which a checkpoint breaks",
    "export": "Bundle a checkpoint for a controller: ONNX, a manifest and a reference trace",
    "verify": "Check a controller's config or log against a bundle, and name the mistake",
    "sim2sim": "Say whether a policy works in plain MuJoCo, and which change restores it",
    "curves": "Plot training curves",
    "diff": "Show how two runs' configs differ",
    "inspect": "Show what a run folder or checkpoint holds",
    "ledger add": "Add an experiment to the ledger, a Markdown table in your project",
    "ledger update": "Change an ongoing experiment's row",
    "ledger sync": "Update each experiment's status from Slurm's queue",
    "ledger close": "Move an experiment to the finished ones, with its result",
    "ledger list": "List the ledger's experiments",
    "report": "Put results, profiles and runs in one HTML report that works offline",
}

QUESTIONS = {
    "demo": "What can run here?",
    "bench step": "How fast is my task?",
    "compare": "Did a change make it slower?",
    "profile run": "Where does the time go?",
    "train": "Which checkpoint should ship?",
    "export": "Does the robot's controller match the policy?",
    "curves": "What happened in a training run?",
    "ledger add": "Which experiments are running, and what came of them?",
    "report": "How do I share the results?",
}
"""The headings of `stepgauge --help`. Each covers its command and those after it in `VERBS`, up to the next heading."""


def by_question() -> dict[str, list[str]]:
    """The commands, grouped by the question that they answer."""
    groups: dict[str, list[str]] = {}
    for verb in VERBS:
        if verb in QUESTIONS:
            group = groups[QUESTIONS[verb]] = []
        group.append(verb)
    return groups
