"""argparse with the conventions that every command shares."""

from __future__ import annotations

import argparse
import os
import re
from typing import Any, NoReturn

from stepgauge.base.errors import InputError, did_you_mean

_OVERRIDE = re.compile(r"\+*[A-Za-z_][^=\s/]*=")


class Parser(argparse.ArgumentParser):
    """Takes both spellings of each flag, suggests near ones, and raises rather than exits."""

    def __init__(self, verb: str, description: str) -> None:
        super().__init__(
            prog=f"stepgauge {verb}",
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.add_argument("--json", action="store_true", help="print one JSON document on standard output")
        self.add_argument("--debug", action="store_true", help="show the traceback of an error")
        self._negative_number_matcher = re.compile(r"-\.?\d")  # So that -0.5,0,0 is a value, as -0.5 is.
        self._takes_overrides = False
        self._takes_command = False
        self._paths: str | None = None
        self._override_flags: dict[str, str] = {}

    def accept_overrides(self, after: str | None = None) -> None:
        """Collect `key=value` words as `args.overrides`. `after` names a positional list that they may trail."""
        self._takes_overrides, self._paths = True, after
        self.epilog = "Trailing key=value words override the task or the agent: env.decimation=4 agent.seed=2"

    def add_override_flag(self, group: argparse._ActionsContainer, flag: str, key: str, **options: Any) -> None:
        """A flag that is another way to write the override `key=VALUE`."""
        self._override_flags[group.add_argument(flag, **options).dest] = key

    def accept_command(self) -> None:
        """Collect the words after `--` as `args.command`, which must not be empty."""
        self._takes_command = True
        self.usage = "%(prog)s [flags] -- COMMAND ..."

    def parse(self, words: list[str]) -> argparse.Namespace:
        """Parse a command's own words."""
        split = words.index("--") if "--" in words else len(words)
        own, tail = [self._respell(word) for word in words[:split]], words[split:]
        if "--kit_args" in own[:-1]:  # Its value begins with dashes.
            at = own.index("--kit_args")
            own[at : at + 2] = [f"--kit_args={words[at + 1]}"]
        self._refuse_unknown_flags(own)
        args, extra = self.parse_known_intermixed_args(own if self._takes_command else own + tail)
        if self._takes_command:
            args.command = tail[1:]
            if extra or not args.command:
                raise InputError("The command to run must follow `--`.", f"For example: {self.prog} -- python train.py")
        if self._takes_overrides:
            listed = getattr(args, self._paths) if self._paths else []
            args.overrides = [word for word in listed + extra if _OVERRIDE.match(word) and not os.path.exists(word)]
            listed[:] = [word for word in listed if word not in args.overrides]
            extra = [word for word in extra if word not in args.overrides]
            flagged = {key: getattr(args, name) for name, key in self._override_flags.items()}
            args.overrides += [f"{key}={value}" for key, value in flagged.items() if value is not None]
        if extra:
            self.error(f"unexpected {extra[0]!r}")
        return args

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{self.prog}: {message}.", f"See `{self.prog} --help`.")

    def _respell(self, word: str) -> str:
        name, equals, value = word.partition("=")
        if name.startswith("--"):
            for flag in self._option_string_actions:
                if flag.replace("_", "-") == name.replace("_", "-"):
                    return flag + equals + value
        return word

    def _refuse_unknown_flags(self, words: list[str]) -> None:
        """Before argparse does, which would blame a missing required flag rather than its misspelling."""
        for name in (word.partition("=")[0] for word in words):
            if re.fullmatch(r"--[\w-]+", name) and name not in self._option_string_actions:
                fix = did_you_mean(name, self._option_string_actions, f"See `{self.prog} --help`.")
                raise InputError(f"{self.prog} has no flag {name}.", fix)
