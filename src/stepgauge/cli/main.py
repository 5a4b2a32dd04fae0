"""The entry point: find the verb and hand over. `--help` imports no library."""

import os
import sys

from stepgauge import __version__
from stepgauge.cli.streams import LastingStreams
from stepgauge.cli.verbs import VERBS, by_question


def main(argv: list[str] | None = None) -> int:
    """Run a command line, and return its exit code."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if len(entries) > 1 and "" in entries and os.getcwd() not in map(os.path.abspath, filter(None, entries)):
        # `PYTHONPATH=$PYTHONPATH:/more` left an empty entry, which Python took for the working folder.
        sys.path[:] = [entry for entry in sys.path if entry != os.getcwd()]
    with LastingStreams() as streams:
        try:
            return streams.exit_code(_run(sys.argv[1:] if argv is None else argv))
        except SystemExit as stop:  # How argparse ends after a command's --help.
            raise SystemExit(streams.exit_code(0) if stop.code == 0 else stop.code) from None


def _run(words: list[str]) -> int:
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
    sections = ["usage: stepgauge COMMAND [flags] [key=value ...]"]
    for question, verbs in by_question().items():
        if rows := [f"  {verb:<15}{VERBS[verb]}" for verb in verbs if verb.startswith(group)]:
            sections.append("\n".join([question, *rows]))
    sections.append("`stepgauge COMMAND --help` lists a command's flags. Every command takes --json.")
    return "\n\n".join(sections)
