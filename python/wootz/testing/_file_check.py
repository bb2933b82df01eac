"""`wootz.testing.FileCheck`."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from wootz._errors import WootzValueError


@dataclass(frozen=True)
class _Check:
    method: str
    text: str
    count: int = 1
    exactly: bool = False

    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.text if self.method == "check_regex" else re.escape(self.text))


class FileCheck:
    """Asserts that pieces of text come in order, as in the files that `WOOTZ_DUMP` writes.

    `FileCheck().check("matmul").check_not("reduce").run(text)`. Each check starts where the last
    match ended.
    """

    def __init__(self) -> None:
        self._checks: list[_Check] = []

    def check(self, text: str) -> FileCheck:
        """Anywhere further on."""
        return self._add(_Check("check", text))

    def check_regex(self, pattern: str) -> FileCheck:
        """A match of the regular expression, anywhere further on."""
        return self._add(_Check("check_regex", pattern))

    def check_same(self, text: str) -> FileCheck:
        """On the line of the last match."""
        return self._add(_Check("check_same", text))

    def check_next(self, text: str) -> FileCheck:
        """On the line after the last match."""
        return self._add(_Check("check_next", text))

    def check_dag(self, text: str) -> FileCheck:
        """Neighbouring checks of this kind match in any order."""
        return self._add(_Check("check_dag", text))

    def check_not(self, text: str) -> FileCheck:
        """Absent between the matches before and after it."""
        return self._add(_Check("check_not", text))

    def check_count(self, text: str, count: int, exactly: bool = False) -> FileCheck:
        """`count` times. With `exactly`, not once more before the next match."""
        if count < 0 or (count == 0 and not exactly):
            raise WootzValueError(f"a count of {count} would check nothing")
        return self._add(_Check("check_count", text, count, exactly))

    def _add(self, check: _Check) -> FileCheck:
        if not check.text:
            raise WootzValueError(f"{check.method} needs some text to look for")
        self._checks.append(check)
        return self

    def run(self, source: str | os.PathLike[str]) -> None:
        """Checks a string, or the file at a path object. Raises AssertionError."""
        if not self._checks:
            raise WootzValueError("there is nothing to check")
        text = source if isinstance(source, str) else Path(source).read_text()
        position = group_start = 0
        forbidden: list[_Check] = []
        previous = ""
        for check in self._checks:
            if check.method != "check_dag" or previous != "check_dag":
                group_start = position
            previous = check.method
            start, stop = _region(check.method, text, group_start)
            for found in range(0 if check.method == "check_not" else check.count):
                match = check.pattern().search(text, start, stop)
                if match is None:
                    problem = f"found {found} of {check.count}" if found else "not found"
                    raise _failure(check, f"{problem} from here", text, start)
                _forbid(forbidden, text, position, match.start())
                forbidden = []
                start, position = match.end(), max(position, match.end())
            if check.method == "check_not" or check.exactly:
                forbidden.append(check)
        _forbid(forbidden, text, position, len(text))


def _region(method: str, text: str, position: int) -> tuple[int, int]:
    def end_of_line(start: int) -> int:
        end = text.find("\n", start)
        return len(text) if end < 0 else end

    if method == "check_next":
        position = min(end_of_line(position) + 1, len(text))
    return position, end_of_line(position) if method in ("check_same", "check_next") else len(text)


def _forbid(checks: list[_Check], text: str, start: int, stop: int) -> None:
    for check in checks:
        if match := check.pattern().search(text, start, stop):
            problem = f"found more than {check.count} times" if check.exactly else "found"
            raise _failure(check, problem, text, match.start())


def _failure(check: _Check, problem: str, text: str, position: int) -> AssertionError:
    number = text.count("\n", 0, position)
    lines = text.split("\n")[number : number + 3]
    shown = "".join(f"\n{number + i + 1:5} | {line}" for i, line in enumerate(lines))
    return AssertionError(f"{check.method}({check.text!r}): {problem}, on line {number + 1}{shown}")
