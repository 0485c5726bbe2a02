"""Per-pixel formulas: parsed arithmetic over named planes, never `eval`."""

import ast
import operator
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_FUNCTIONS = {"sqrt": np.sqrt, "log": np.log, "log10": np.log10, "exp": np.exp, "abs": np.abs}
_MAX_FORMULA_LENGTH = 400
FLUORESCENCE_LEVELS = ("Fo", "Fm", "Fp", "F", "Fs", "Fm_", "Fo_")


def normalize_primes(text: str) -> str:
    """Replace F′, Fm′ and Fo′ in `text`, written with a prime or an apostrophe, with `F`, `Fm_` and `Fo_`."""
    return re.sub(r"\bF([mo]?)['′]", lambda match: f"F{match[1]}_" if match[1] else "F", text)


@cache
def _parse_formula(formula: str) -> ast.expr:
    # Users write a wavelength as R531.5, and a power as ^.
    source = re.sub(r"(R\d+)\.(\d)", r"\1_\2", normalize_primes(formula.strip())).replace("^", "**")
    return ast.parse(source, mode="eval").body


@cache
def list_variables(formula: str) -> tuple[str, ...]:
    """Return the sorted names of the planes that `formula` uses, such as `R531_5` or `Fm_`."""
    names = {node.id for node in ast.walk(_parse_formula(formula)) if isinstance(node, ast.Name)}
    return tuple(sorted(names - {*_FUNCTIONS}))


def is_fluorescence_formula(formula: str) -> bool:
    """Return whether `formula` uses a fluorescence level."""
    return not set(FLUORESCENCE_LEVELS).isdisjoint(list_variables(formula))


def evaluate_formula(formula: str, planes: Mapping[str, np.ndarray]) -> np.ndarray:
    """Evaluate `formula` elementwise on `planes`, given by variable name. A division by zero gives inf or NaN."""
    with np.errstate(all="ignore"):
        return _evaluate_node(_parse_formula(formula), formula, planes)


# A recursive closure would form a reference cycle, which keeps `planes` in memory until a garbage collection.
def _evaluate_node(node: ast.expr, formula: str, planes: Mapping[str, np.ndarray]) -> Any:
    match node:
        case ast.Name(id=name) if name in planes:
            return planes[name]
        case ast.Constant(value=int() | float() as number):
            return np.float32(number)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate_node(operand, formula, planes)
        case ast.BinOp(left=left, op=operation, right=right) if type(operation) in _OPERATORS:
            function = _OPERATORS[type(operation)]
            return function(_evaluate_node(left, formula, planes), _evaluate_node(right, formula, planes))
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_evaluate_node(argument, formula, planes))
    raise ValueError(
        f"{formula!r} may contain only wavelengths or fluorescence levels, numbers, + - * / ^ and "
        f"{', '.join(_FUNCTIONS)}"
    )


def validate_formula(formula: str) -> None:
    """Raise a ValueError unless `formula` is arithmetic over either wavelengths or fluorescence levels."""
    if len(formula) > _MAX_FORMULA_LENGTH:
        raise ValueError(f"a formula may have up to {_MAX_FORMULA_LENGTH} characters, got {len(formula)}")
    try:
        names = list_variables(formula)
        if is_fluorescence_formula(formula):
            is_valid = set(names) <= {*FLUORESCENCE_LEVELS, "PAR"}
        else:
            is_valid = names and all(re.fullmatch(r"R[0-9]{3,5}(_[0-9]+)?", name) for name in names)
        if not is_valid:
            raise ValueError(
                f"{formula!r} must name either reflectances by their wavelength in nm, as in R800 / R670, "
                f"or fluorescence levels among {', '.join(FLUORESCENCE_LEVELS)}, as in F / Fm"
            )
        evaluate_formula(formula, dict.fromkeys(names, np.ones(1)))
    except SyntaxError, OverflowError:
        raise ValueError(f"{formula!r} is not a formula; write one such as (R750 - R705) / (R750 + R705)") from None


@cache
def is_brightness_dependent(formula: str) -> bool:
    """Return whether scaling all variables of `formula` by the same factor changes its value."""
    names = list_variables(formula)
    spectra = np.random.default_rng(0).uniform(0.1, 0.5, (len(names), 16))
    values, scaled_values = (
        evaluate_formula(formula, dict(zip(names, gain * spectra, strict=True))) for gain in (1, 2)
    )
    return not np.allclose(values, scaled_values, equal_nan=True)
