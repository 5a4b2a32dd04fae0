"""The entry point: find the verb and hand over. `--help` imports nothing but the verb table."""

import sys

from stepgauge import __version__
from stepgauge.cli.verbs import VERBS


def main(argv: list[str] | None = None) -> int:
    """Run a command line, and return its exit code."""
    words = sys.argv[1:] if argv is None else argv
    if words[:1] in (["--version"], ["-V"]):
        print(f"stepgauge {__version__}")
        return 0
    group = f"{words[0]} " if words and any(verb.startswith(f"{words[0]} ") for verb in VERBS) else ""
    rest = words[1:] if group else words
    if not rest or rest[0] in ("-h", "--help", "help"):
        print(_overview(group), file=sys.stdout if rest else sys.stderr)
        return 0 if rest else 2

    from stepgauge.cli.dispatch import dispatch

    return dispatch(words)


def _overview(group: str) -> str:
    rows = [f"  {verb:<15}{summary}" for verb, summary in VERBS.items() if verb.startswith(group)]
    return "\n".join(
        [
            "usage: stepgauge COMMAND [flags] [key=value ...]",
            "",
            "How fast is my task, where does the time go, and which checkpoint should ship?",
            "",
            *rows,
            "",
            "`stepgauge COMMAND --help` lists a command's flags. Every command takes --json.",
        ]
    )
