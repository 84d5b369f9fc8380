"""A parser for the finite-state grammars that docs/language.md describes."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from speechread.errors import InputError
from speechread.io.files import read_text
from speechread.io.text import fold_case

MAX_NESTING_DEPTH = 100
MAX_REPEATS = 1000
_TOKEN = re.compile(r"\{[^{}]*\}|[()\[\]{}|*+?=;]|[^\s()\[\]{}|*+?=;]+")
_COMMENT = re.compile(r"(?<!\w)#.*")
_END_OF_STATEMENT = "\n"
_REPEAT_RANGES = {"*": (0, None), "+": (1, None)}


class Token(NamedTuple):
    text: str
    line: int


@dataclass(frozen=True)
class GrammarNode:
    node_type: Literal["word", "rule", "sequence", "choice", "repeat"]
    token: Token
    children: tuple[GrammarNode, ...] = ()
    min_repeats: int = 1
    max_repeats: int | None = 1  # None for no limit


class Grammar(NamedTuple):
    sentences: list[GrammarNode]
    rules: dict[str, GrammarNode]  # by name, in lower case and with its $


def parse_grammar(path: Path) -> Grammar:
    grammar = Grammar([], {})
    for tokens in _read_statements(path):
        if not _is_rule(tokens):
            grammar.sentences.append(_Parser(path, tokens, tokens[-1].line).parse_statement())
            continue
        name = fold_case(tokens[0].text)
        if name in grammar.rules:
            raise InputError(f"{path}:{tokens[0].line}: the rule {name} is defined twice")
        grammar.rules[name] = _Parser(path, tokens[2:], tokens[-1].line).parse_statement()
    if not grammar.sentences:
        example = f", such as a line with only {list(grammar.rules)[-1]} on it" if grammar.rules else ""
        raise InputError(f"{path}: the grammar has no sentence; it needs a line that is not a rule{example}")
    return grammar


def _is_rule(tokens: list[Token]) -> bool:
    return len(tokens) > 1 and tokens[0].text.startswith("$") and tokens[1].text == "="


def _tokenize_line(path: Path, line_number: int, line: str) -> list[Token]:
    """Return the tokens before the line's comment. Inside a statement, "#3" could be a comment or a number."""
    tokens = [Token(text, line_number) for text in _TOKEN.findall(_COMMENT.sub("", line))]
    comment = _COMMENT.search(line)
    if comment and tokens and tokens[-1].text != ";" and re.match(r"#\d", comment[0]):
        raise InputError(
            f"{path}:{line_number}: {comment[0].split()[0][:40]} is ambiguous; "
            "write the number as words or, for a comment, put a space after the #"
        )
    return tokens


def _read_statements(path: Path) -> list[list[Token]]:
    """A statement ends at ; or with its line, unless a bracket is open, | or = joins the lines, or a rule continues on
    a line that is indented further."""
    statements: list[list[Token]] = [[]]
    depth = statement_indent = 0
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        tokens = _tokenize_line(path, line_number, line)
        if not tokens:
            continue
        previous = statements[-1]
        indent = len(line) - len(line.lstrip())
        is_joined = previous and (depth > 0 or previous[-1].text in "|=" or tokens[0].text == "|")
        is_continuation = is_joined or (_is_rule(previous) and indent > statement_indent)
        if not is_continuation or _is_rule(tokens):
            statements.append([])
            depth = 0
            statement_indent = indent
        for token in tokens:
            depth += (token.text in "([") - (token.text in ")]")
            if token.text == ";":
                statements.append([])
            else:
                statements[-1].append(token)
    return [tokens for tokens in statements if tokens]


class _Parser:
    """A recursive-descent parser for one statement."""

    def __init__(self, path: Path, tokens: list[Token], last_line: int) -> None:
        self.path = path
        self.stack = [Token(_END_OF_STATEMENT, last_line), *reversed(tokens)]  # the next token is on top

    def parse_statement(self) -> GrammarNode:
        node = self._parse_choice(0)
        if (token := self.stack[-1]).text != _END_OF_STATEMENT:
            raise self._make_error(token, f"unmatched {token.text}")
        return node

    def _parse_choice(self, depth: int) -> GrammarNode:
        if depth > MAX_NESTING_DEPTH:
            raise self._make_error(self.stack[-1], f"brackets are nested more than {MAX_NESTING_DEPTH} deep")
        children = [self._parse_sequence(depth)]
        while self.stack[-1].text == "|":
            self.stack.pop()
            children.append(self._parse_sequence(depth))
        return children[0] if len(children) == 1 else GrammarNode("choice", children[0].token, tuple(children))

    def _parse_sequence(self, depth: int) -> GrammarNode:
        children = [self._parse_item(depth)]
        while self.stack[-1].text not in ("|", ")", "]", _END_OF_STATEMENT):
            children.append(self._parse_item(depth))
        return children[0] if len(children) == 1 else GrammarNode("sequence", children[0].token, tuple(children))

    def _parse_item(self, depth: int) -> GrammarNode:
        token = self.stack.pop()
        if token.text in "([":
            node = self._parse_choice(depth + 1)
            closing_bracket = ")" if token.text == "(" else "]"
            if self.stack.pop().text != closing_bracket:
                raise self._make_error(token, f"this {token.text} has no {closing_bracket}")
            if closing_bracket == "]":
                node = GrammarNode("repeat", token, (node,), 0, 1)
        elif token.text == "=":
            raise self._make_error(token, "a rule is written as: $name = words")
        elif token.text == "?":
            raise self._make_error(token, "? is ambiguous; put optional words in [ ], and omit question marks")
        elif token.text[0] in "|)]{}*+\n":
            actual = "the end of the line" if token.text == _END_OF_STATEMENT else token.text
            raise self._make_error(token, f"expected a word, a $rule, ( or [, found {actual}")
        else:
            node = GrammarNode("rule" if token.text.startswith("$") else "word", token)
        if self.stack[-1].text[0] in "*+{":
            node = GrammarNode("repeat", token, (node,), *self._parse_repeat_range(self.stack.pop()))
        return node

    def _parse_repeat_range(self, token: Token) -> tuple[int, int | None]:
        if token.text in _REPEAT_RANGES:
            return _REPEAT_RANGES[token.text]
        match = re.fullmatch(r"\{(\d{1,9})(?:,(\d{1,9}))?\}", "".join(token.text.split()))
        min_repeats, max_repeats = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not max(min_repeats, 1) <= max_repeats <= MAX_REPEATS:
            expected = f"a count such as {{3}} or {{2,5}}, at most {MAX_REPEATS}"
            raise self._make_error(token, f"expected {expected}, found {token.text}")
        return min_repeats, max_repeats

    def _make_error(self, token: Token, reason: str) -> InputError:
        return InputError(f"{self.path}:{token.line}: {reason}")
