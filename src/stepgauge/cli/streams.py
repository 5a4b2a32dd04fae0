"""Standard output and error that never fail, so that long work outlives whoever was reading it."""

import os
import sys

_CLOSED_PIPE = 141  # What a shell gives for a program that SIGPIPE ended.


class LastingStream:
    """A text stream that drops what it is given from its first failure on, which it keeps as `error`."""

    def __init__(self, stream: object) -> None:
        self.error: OSError | None = None
        self._stream = stream or open(os.devnull, "w")  # noqa: SIM115  Python has None for one that was closed.

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt("write", text)
        return len(text)

    def flush(self) -> None:
        self._attempt("flush")

    def _attempt(self, method: str, *arguments: str) -> None:
        try:
            getattr(self._stream, method)(*arguments)
        except OSError as error:
            self.error = self.error or error
            # Python flushes it once more on exit, and child processes inherit it.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())  # type: ignore[attr-defined]


class LastingStreams:
    """Within the block, `sys.stdout` and `sys.stderr` are lasting streams."""

    def __enter__(self) -> "LastingStreams":
        self._originals = sys.stdout, sys.stderr
        if hasattr(sys.stdout, "reconfigure") and not sys.stdout.encoding.lower().startswith("utf"):
            sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a letter of a name.
        sys.stdout, sys.stderr = self._out, self._err = LastingStream(sys.stdout), LastingStream(sys.stderr)
        return self

    def __exit__(self, *exception: object) -> None:
        self._out.flush()
        self._err.flush()
        sys.stdout, sys.stderr = self._originals

    def exit_code(self, own: int) -> int:
        """The command's own code if it failed. Otherwise 141 if the reader left, or 2 if the answer was not written."""
        self._out.flush()
        error = self._out.error
        if error is None or isinstance(error, BrokenPipeError):
            return own or (_CLOSED_PIPE if error else 0)
        self._err.write(
            f"error: Cannot write to standard output: {error.strerror}.\n"
            "Free some space, or send it elsewhere. The command ran to its end, and saved what it saves.\n"
        )
        return own or 2
