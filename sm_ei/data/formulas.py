"""Parsing of formulas: their sides, their terms, and the names that they use."""

import ast
import functools
import keyword
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from patsy import PatsyError
from patsy.desc import ModelDesc

from sm_ei.exceptions import DataError

_STRING = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_BIT_OPERATIONS = (ast.Invert, ast.BitAnd, ast.BitOr, ast.BitXor, ast.LShift, ast.RShift)
_QUOTE_ADVICE = 'Write a name that has spaces or punctuation as Q("the name").'


def split(text: str, separator: str) -> list[str]:
    """Split at each ``separator`` that is outside brackets and quotes."""
    parts, depth, start = [], 0, 0
    for match in re.finditer(rf"{_STRING}|[()\[\]{{}}]|{re.escape(separator)}", text):
        token = match.group()
        depth += (token in "([{") - (token in ")]}")
        if token == separator and depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]


def split_sides(formula: str, example: str) -> tuple[str, str]:
    """Return the left and right sides of the tilde."""
    parts = split(formula, "~") if isinstance(formula, str) else []
    if len(parts) != 2 or not all(parts):
        raise DataError(
            f"The formula must have one ~ and two sides, as in {example!r}: {formula!r}.",
            code="invalid_formula",
        )
    return parts[0], parts[1]


def list_column_terms(side: str) -> list[str]:
    """Return the terms of a side that lists columns of numbers, such as outcomes or groups."""
    terms = split(side, "+")
    for term in terms:
        node = parse_expression(term)
        if not isinstance(node, ast.Name | ast.Call | ast.Subscript | ast.Attribute):
            raise DataError(
                f"{term!r} is not a column. Join columns with +, put arithmetic inside I(), and "
                f"put no 0 or 1 here. {_QUOTE_ADVICE}",
                code="not_a_column",
            )
    return terms


def parse_name_sum(terms: str) -> list[str]:
    """Return the names if ``terms`` is a sum of distinct identifiers, and otherwise an empty list."""
    names = [name.strip() for name in terms.split("+")]
    is_name_sum = all(quote(name) == name for name in names) and len(set(names)) == len(names)
    return names if is_name_sum else []


def list_factors(terms: str) -> list[str]:
    """Return the Python expressions in the right side of a regression formula."""
    if names := parse_name_sum(terms):
        return names
    try:
        description = ModelDesc.from_formula(terms)
    except (PatsyError, SyntaxError) as error:
        raise DataError(f"Cannot read {terms!r}: {error}\n{_QUOTE_ADVICE}") from None
    all_terms = description.lhs_termlist + description.rhs_termlist
    return [factor.code for term in all_terms for factor in term.factors]


@functools.lru_cache(1024)
def unquote(label: str) -> str:
    """Replace each Q("name") in ``label`` by the name."""
    return re.sub(rf"\bQ\(\s*({_STRING})\s*\)", lambda match: ast.literal_eval(match[1]), label)


def quote(name: str) -> str:
    """Return a column name as a formula term, in Q() unless it is an identifier."""
    is_identifier = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
    return name if is_identifier else f"Q({name!r})"


def get_column_name(code: str) -> str | None:
    """Return the name if the expression is only a name, and otherwise None."""
    return _get_name(parse_expression(code))


def get_categorical_argument(code: str) -> str | None:
    """Return the first argument if the expression is a call of C(), and otherwise None."""
    match parse_expression(code):
        case ast.Call(func=ast.Name(id="C"), args=[first, *_]):
            return ast.unparse(first)
    return None


@dataclass
class Names:
    """The names in some expressions, by how each is used. A name may have several uses."""

    bare: set[str] = field(default_factory=set)  # the whole expression
    computed: set[str] = field(default_factory=set)  # within a calculation
    categories: set[str] = field(default_factory=set)  # given to C(), or compared with text
    called: set[str] = field(default_factory=set)
    discrete: set[str] = field(default_factory=set)  # in C(), a subscript or a bit operation
    in_order: dict[str, None] = field(default_factory=dict)

    @classmethod
    def from_expressions(cls, expressions: Iterable[str]) -> Names:
        names = cls()
        for code in expressions:
            names._visit(parse_expression(code), names.bare, set())
        return names

    @classmethod
    def from_terms(cls, terms: str) -> Names:
        """Return the names in the right side of a regression formula."""
        return cls.from_expressions(list_factors(terms))

    def _visit(self, node: ast.AST, usage: set[str], local_names: set[str]) -> None:
        name = _get_name(node)
        if name is not None:
            if name not in local_names:
                usage.add(name)
                self.in_order[name] = None
            return
        if isinstance(node, ast.Lambda):
            local_names = local_names | {argument.arg for argument in node.args.args}
        for loop in getattr(node, "generators", []):
            local_names = local_names | _collect_names(loop.target)
        is_c_call = isinstance(node, ast.Call) and _get_name(node.func) == "C"
        is_bitwise = isinstance(getattr(node, "op", None), _BIT_OPERATIONS)
        if is_c_call or is_bitwise or isinstance(node, ast.Subscript):
            self.discrete |= _collect_names(node)
        compares_text = isinstance(node, ast.Compare) and any(
            isinstance(part, ast.Constant) and isinstance(part.value, str)
            for part in [node.left, *node.comparators]
        )
        for child in ast.iter_child_nodes(node):
            usage = self.categories if compares_text else self.computed
            if isinstance(node, ast.Call) and child is node.func:
                usage = self.called
            elif is_c_call and isinstance(node, ast.Call) and child in node.args[:1]:
                usage = self.categories
            self._visit(child, usage, local_names)


def _collect_names(node: ast.AST) -> set[str]:
    return {name for child in ast.walk(node) if (name := _get_name(child))}


def _get_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name):
            return name
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str() as quoted)]):
            return quoted
    return None


@functools.lru_cache(1024)
def parse_expression(code: str) -> ast.expr:
    """Return the syntax tree, which is shared between callers and must not be changed."""
    try:
        return ast.parse(code.strip(), mode="eval").body
    except SyntaxError:
        message = f"Cannot read {code!r} in the formula. {_QUOTE_ADVICE}"
        raise DataError(message, code="invalid_syntax") from None
