"""Reads just enough of the POSIX shell's grammar to know how each placeholder in a command is quoted.

A placeholder is replaced by a reference to a variable, spelt for its place. Where shells disagree about the place,
or the value would be read as code, it is refused.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_BARE, _DOUBLE, _SINGLE = '"${%s}"', "${%s}", "'\"${%s}\"'"
_MAX_NESTING = 50

_DELIMITER = r"""<<(-?)[ \t]*((?:[^\s;&|<>()'"\\`$]|'[^'\n]*'|"[^"\\\n]*"|\\.)+)(?![^\s;&|<>()])"""
_PREFIX = r"(?:(?:\w+=\S*|[!{]|if|then|elif|else|while|until|do|command|builtin|time) )*"
_OPTIONS = r"(?:[-+]\S+ (?:[a-z]+ )?)*"
_RUNS_STDIN = r"(?:^|[ /])((?:ba|da|k|z)?sh|python[0-9.]*|node|perl|ruby) (?:-\S* )*$"
_CODE_FOLLOWS = re.compile(
    rf"^{_PREFIX}(eval|trap) "
    rf"|(?:^|[ /])((?:ba|da|k|z)?sh) {_OPTIONS}-[a-zA-Z]*c[a-zA-Z]* (?:-\S+ )*$"
    rf"|(?:^|[ /])(python[0-9.]*) {_OPTIONS}-[a-zA-Z]*c $"
    rf"|(?:^|[ /])(node|perl|ruby) {_OPTIONS}(?:-[a-zA-Z]*[eE]|--eval) $"
)
"""Matches the words of a command so far, each followed by a space, if the next word is run as a program."""


def refer(command: str, placeholders: Sequence[re.Match[str]]) -> tuple[str, dict[str, str]]:
    """The command with references, and the variable for each placeholder's name. Raises ValueError."""
    reader = _Reader(command, placeholders)
    reader.commands(nested=False)
    variables: dict[str, str] = {}
    parts, at = [], 0
    for found, spelling in reader.spellings:
        variable = variables.setdefault(found[1], f"FLOW_VALUE_{len(variables) + 1}")
        parts += [command[at : found.start()], spelling % variable]
        at = found.end()
    return "".join([*parts, command[at:]]), variables


class _Reader:
    def __init__(self, text: str, placeholders: Sequence[re.Match[str]]) -> None:
        self.text, self.at, self.end = text, 0, len(text)
        self.placeholders = {found.start(): found for found in placeholders}
        self.spellings: list[tuple[re.Match[str], str]] = []
        self.barred: list[str] = []
        """For each construct that is open, why no placeholder may stand in it, or ""."""

    def commands(self, nested: bool) -> None:
        """Up to the end or, if `nested`, past the `)` of a `$(`."""
        words: list[str] = []
        documents: list[tuple[re.Match[str], list[str]]] = []
        depth = cases = 0
        while self.at < self.end:
            char = self.text[self.at]
            if char in " \t" or self._sees("\\\n"):
                self.at += 1 + (char == "\\")
            elif char == "#":
                self.at = self._find("\n")
            elif self._sees("(("):
                self._arithmetic()
            elif self._sees("<<<"):
                self.at += 3
            elif self._sees("<<"):
                if not (delimiter := re.compile(_DELIMITER).match(self.text, self.at)):
                    return self._lost("after a here-document whose end is not clear")
                documents.append((delimiter, words.copy()))
                self._skip(delimiter.end(), "in the word that ends a here-document")
            elif char in "<>":
                if self._sees("<\\\n"):
                    return self._lost("after a line that is continued in the middle of an operator")
                self.at += 2 if self._sees(f"{char}&") else 1
            elif char in ";&|()\n":
                self.at += 1
                words = []
                if char == ")" and nested and (cases or (documents and not depth)):
                    return self._lost("after a `case` or an unfinished here-document inside $(...)")
                depth += (char == "(") - (char == ")")
                if nested and depth < 0:
                    return None
                while char == "\n" and documents:
                    self._document(*documents.pop(0))
            else:
                word = self._word(words)
                cases += word == "case" and bool(re.fullmatch(_PREFIX, "".join(words)))
                words.append("_".join(word.strip("'\"").split()) + " ")
        return None

    def _word(self, before: list[str]) -> str:
        start, count = self.at, len(self.spellings)
        while self.at < self.end and (char := self.text[self.at]) not in " \t\n;&|()<>":
            if char == "'":
                self._single()
            elif char == '"':
                self._double()
            else:
                self._piece(_BARE)
        if len(self.spellings) > count and (runner := _CODE_FOLLOWS.search("".join(before[:8] + before[8:][-8:]))):
            raise _refusal(self.spellings[count][0], f"in code that `{runner[runner.lastindex or 0]}` would run")
        return self.text[start : self.at].replace("\\\n", "")

    def _single(self) -> None:
        self.at += 1
        end = self._find("'")
        while self.at < end:
            if not self._placeholder(_SINGLE):
                self.at += 1
        self.at += 1

    def _double(self) -> None:
        self.at += 1
        while self.at < self.end and self.text[self.at] != '"':
            self._piece(_DOUBLE)
        self.at += 1

    def _piece(self, spelling: str) -> None:
        """A placeholder, an escape, an expansion or a plain character."""
        char = self.text[self.at]
        if self._placeholder(spelling):
            return
        if char == "\\":
            self._skip(self.at + 2, "right after a backslash")
        elif char == "`":
            closed = re.compile(r"`(?:[^`\\]|\\.)*+`", re.DOTALL).match(self.text, self.at, self.end)
            self._skip(closed.end() if closed else self.end, "between backticks, where $(...) would do")
        elif char == "$":
            self._dollar(spelling)
        else:
            self.at += 1

    def _dollar(self, spelling: str) -> None:
        self.at += 1
        if self.at in self.placeholders:
            raise _refusal(self.placeholders[self.at], "right after a `$`, which it does not need")
        if self._sees("$"):
            self.at += 1
        elif self._sees("(("):
            self._arithmetic()
        elif self._sees("\\\n") or self._sees("(\\\n") or self._sees("["):
            self._lost("after a `$` that shells read in different ways")
        elif self._sees("("):
            self.at += 1
            with self._inside(""):
                self.commands(nested=True)
        elif self._sees("{"):
            self._braces(spelling)
        elif self._sees("'") and spelling == _BARE:
            self.at += 1
            self._skip(self._find("'") + 1, "inside $'...'")
            if self.text[self.at - 2] == "\\":
                self._lost("after a $'...' that shells end in different places")

    def _braces(self, spelling: str) -> None:
        with self._inside("inside ${...}"):
            while self.at < self.end and (char := self.text[self.at]) != "}":
                if char == '"':
                    self._double()
                elif char != "'":
                    self._piece(spelling)
                elif spelling == _BARE:
                    self._single()
                else:
                    self._lost("after a ${...} with single quotes, which shells read in different ways")
        self.at += 1

    def _arithmetic(self) -> None:
        depth = 0
        with self._inside("in arithmetic"):
            while self.at < self.end:
                if (char := self.text[self.at]) in "'\"":
                    return self._lost("after (( with quotes, which shells read in different ways")
                depth += (char == "(") - (char == ")")
                self._piece(_DOUBLE)
                if not depth:
                    break
        return None

    def _document(self, delimiter: re.Match[str], before: list[str]) -> None:
        """The body of a here-document."""
        word = re.sub(r"""'([^']*)'|"([^"]*)"|\\(.)""", lambda part: part[part.lastindex or 0], delimiter[2])
        tabs = "\t*" if delimiter[1] else ""
        last = re.compile(f"^{tabs}{re.escape(word)}$", re.MULTILINE).search(self.text, self.at, self.end)
        outer, (end, after) = self.end, last.span() if last else (self.end, self.end)
        if word != delimiter[2]:
            self._skip(end, "in a here-document with a quoted end word, which expands nothing")
        elif runner := re.search(_RUNS_STDIN, "".join(before)):
            self._skip(end, f"in code that `{runner[1]}` would run")
        else:
            self.end = end
            while self.at < end:
                self._piece(_DOUBLE)
            self.end = outer
            if self.at > end or self.text.endswith("\\\n", 0, end):
                return self._lost("after a here-document whose end is not clear")
        return self._skip(after + 1, "in the word that ends a here-document")

    def _placeholder(self, spelling: str) -> bool:
        if not (found := self.placeholders.get(self.at)):
            return False
        if place := next(filter(None, self.barred), ""):
            raise _refusal(found, place)
        self.spellings.append((found, spelling))
        self.at = found.end()
        return True

    def _skip(self, end: int, place: str) -> None:
        """Pass over text in which no placeholder may stand."""
        for at in range(self.at, end):
            if at in self.placeholders:
                raise _refusal(self.placeholders[at], place)
        self.at = min(end, len(self.text))

    def _lost(self, place: str) -> None:
        """How the rest of the command is quoted cannot be known."""
        self._skip(len(self.text), place)

    @contextmanager
    def _inside(self, place: str) -> Iterator[None]:
        if len(self.barred) >= _MAX_NESTING:
            self._lost(f"after more than {_MAX_NESTING} levels of nesting")
        self.barred.append(place)
        yield
        self.barred.pop()

    def _sees(self, text: str) -> bool:
        return self.text.startswith(text, self.at, self.end)

    def _find(self, char: str) -> int:
        found = self.text.find(char, self.at, self.end)
        return self.end if found < 0 else found


def _refusal(found: re.Match[str], place: str) -> ValueError:
    advice = f'Begin the command with `value={found[0]};` and use "$value"'
    if found[1].startswith("steps."):
        step = found[1].removeprefix("steps.").partition(".output")[0]
        advice += f", or bind it with `input: {{value: {{step: {step}}}}}` and read the JSON in $FLOWS_INPUT"
    return ValueError(f"{found[0]} stands {place}, so its value could not arrive as it is. {advice}.")
