"""Evaluating the expressions of an untrusted formula without ``eval``.

A syntax tree is translated to closures, node by node. A call's target comes from the tables of
``allowed_functions`` at translation, never from a computed value.
"""

import ast
import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sm_ei.data import allowed_functions, formulas
from sm_ei.exceptions import DataError

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class UnsupportedSyntaxError(Exception):
    """The message is the part of the expression that the interpreter does not evaluate."""


@dataclass(frozen=True)
class _Context:
    """With ``is_training``, stateful transforms such as ``center`` learn from ``columns``."""

    columns: Mapping[str, object]
    is_training: bool


type _Closure = Callable[[_Context], Any]


class Expression:
    """One expression of columns and ``values``. ``transforms`` are its stateful ones, in source order."""

    def __init__(self, code: str, columns: Collection[str], values: Mapping[str, object]) -> None:
        self._columns, self._values = columns, values
        self.transforms: list[Any] = []
        self._closure = self._translate(formulas.parse_expression(code))

    def evaluate(self, columns: Mapping[str, object], is_training: bool) -> Any:
        return self._closure(_Context(columns, is_training))

    def _translate(self, node: ast.expr | None) -> _Closure:
        match node:
            case None:  # an omitted bound of a slice
                return lambda _: None
            case ast.Constant(value=constant):
                return lambda _: constant
            case (
                ast.Name(id=name)
                | ast.Call(
                    func=ast.Name(id="Q"), args=[ast.Constant(value=str() as name)], keywords=[]
                )
            ):
                return self._translate_name(name)
            case ast.Attribute(value=ast.Name(id=name), attr=member) if member in (
                constants := allowed_functions.get_module_constants(self._get_value(name))
            ):
                return lambda _: constants[member]
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in _OPERATORS
            ):
                return self._apply(_OPERATORS[type(op)], [left, right])
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._apply(_OPERATORS[type(op)], [operand])
            case ast.List(elts=items):
                return self._apply(lambda *values: list(values), [*items])
            case ast.Tuple(elts=items):
                return self._apply(lambda *values: values, [*items])
            case ast.Subscript(value=container, slice=index):
                return self._apply(operator.getitem, [container, index])
            case ast.Slice(lower, upper, step):
                return self._apply(slice, [lower, upper, step])
            case ast.Call():
                return self._translate_call(node)
        raise UnsupportedSyntaxError(ast.unparse(node))

    def _get_value(self, name: str) -> Any:
        """Return the value of ``name``, or None if a column shadows it."""
        if name in self._columns:
            return None
        return self._values.get(name, allowed_functions.BUILTINS.get(name))

    def _translate_name(self, name: str) -> _Closure:
        if name in self._columns:
            return lambda context: context.columns[name]
        value = self._get_value(name)
        is_defined = name in self._values or value is not None
        if not (is_defined and allowed_functions.is_allowed_argument(value)):
            raise UnsupportedSyntaxError(name)
        return lambda _: value

    def _translate_call(self, call: ast.Call) -> _Closure:
        function: Any = None
        match call.func:
            case ast.Name(id=name):
                function = self._get_value(name)
            case ast.Attribute(value=ast.Name(id=name), attr=member) if (
                functions := allowed_functions.get_module_functions(self._get_value(name))
            ):
                function = functions.get(member)
            case ast.Attribute(value=receiver, attr=member) if member in allowed_functions.METHODS:
                method = partial(allowed_functions.call_method, member)
                return self._apply(method, [receiver, *call.args], call.keywords)
        # A ufunc's further arguments are arrays for it to overwrite.
        has_output = isinstance(function, np.ufunc) and (
            call.keywords or len(call.args) != function.nin
        )
        if function is None or has_output or not allowed_functions.is_allowed_function(function):
            raise UnsupportedSyntaxError(ast.unparse(call))
        if transform_class := getattr(function, "__patsy_stateful_transform__", None):
            return self._translate_transform(transform_class(), call)
        return self._apply(function, [*call.args], call.keywords)

    def _translate_transform(self, transform: Any, call: ast.Call) -> _Closure:
        self.transforms.append(transform)
        get_arguments = self._apply(
            lambda *args, **kwargs: (args, kwargs), [*call.args], call.keywords
        )

        def apply_transform(context: _Context) -> Any:
            args, kwargs = get_arguments(context)
            if context.is_training:
                transform.memorize_chunk(*args, **kwargs)
                transform.memorize_finish()
            return transform.transform(*args, **kwargs)

        return apply_transform

    def _apply(
        self,
        function: Callable[..., Any],
        arguments: list[ast.expr | None],
        keywords: Collection[ast.keyword] = (),
    ) -> _Closure:
        positional, named = [self._translate(argument) for argument in arguments], {}
        for keyword in keywords:
            if keyword.arg is None:
                raise UnsupportedSyntaxError(ast.unparse(keyword))
            named[keyword.arg] = self._translate(keyword.value)
        return lambda context: function(
            *(closure(context) for closure in positional),
            **{name: closure(context) for name, closure in named.items()},
        )


@dataclass(frozen=True, eq=False)
class Interpreter:
    """The counterpart of patsy's ``EvalEnvironment``."""

    columns: Collection[str]
    values: Mapping[str, object]

    def translate(self, code: str) -> Expression:
        return Expression(code, self.columns, self.values)

    def eval(self, code: str, inner_namespace: Mapping[str, object]) -> Any:
        return self.translate(code).evaluate(inner_namespace, is_training=True)


@dataclass(frozen=True)
class InterpretedFactor:
    """The counterpart of patsy's ``EvalFactor``. The methods are patsy's factor protocol."""

    code: str
    interpreter: Interpreter
    origin = None

    def name(self) -> str:
        return self.code

    def memorize_passes_needed(self, state: dict[str, Any], _environment: object) -> int:
        state["expression"] = expression = self.interpreter.translate(self.code)
        state["transforms"] = dict(enumerate(expression.transforms))
        return 1 if expression.transforms else 0

    def memorize_chunk(self, state: dict[str, Any], _pass: int, data: Mapping[str, object]) -> None:
        """``data`` must be the whole table, as it is from ``patsy.dmatrix``."""
        self._evaluate(state["expression"], data, is_training=True)

    def memorize_finish(self, _state: dict[str, Any], _pass: int) -> None:
        """``memorize_chunk`` has finished each transform."""

    def eval(self, state: dict[str, Any], data: Mapping[str, object]) -> Any:
        return self._evaluate(state["expression"], data, is_training=False)

    def _evaluate(
        self, expression: Expression, data: Mapping[str, object], is_training: bool
    ) -> Any:
        try:
            return expression.evaluate(data, is_training)
        except Exception as error:
            raise DataError(f"Cannot evaluate {self.code!r}: {error}") from error
