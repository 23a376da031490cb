"""Validate keyword arguments and assemble public docstrings."""

import functools
import inspect
import re
import textwrap
import typing
from annotationlib import Format
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from bayesfactor_py.errors import UnknownArgumentError, build_unknown_name_error
from bayesfactor_py.progress import ProgressOwner, show_progress

ParameterDocs = Mapping[str, str]
"""Parameter descriptions by name. The first line of each is the type; the rest is the text."""

_PARAMETERS_SECTION = re.compile(
    r"^Parameters\n-+\n(?P<entries>.*?)\n\n(?=\w[\w ]*\n-+\n)", re.M | re.S
)
_ENTRY_START = re.compile(r"^(?=\S)", re.M)
_EXAMPLES_HEADER = "Examples\n--------\n"
_RETURNS_HEADER = "Returns\n-------\n"


def public[Function: Callable[..., Any]](
    *parameter_docs: ParameterDocs, setup: str = ""
) -> Callable[[Function], Function]:
    """Mark a function or a method as part of the public API.

    - A parameter that its docstring does not describe gets its description from the first mapping
      in `parameter_docs` that has one, so a shared parameter is documented once.
    - `setup` holds doctest lines that are prepended to its Examples section.
    - `**options: Unpack[SomeTypedDict]` is expanded in its signature to keyword-only parameters.
    - An unknown keyword raises `UnknownArgumentError`, which suggests the closest name.
    - It runs under numpy's default floating-point error handling, regardless of the caller's.
    - If it takes a formula and `data`, then `data` may come first, as `DataFrame.pipe` passes it.
    - A long call shows a progress bar.
    """

    def decorate(function: Function) -> Function:
        signature = _expand_signature(function)
        keywords = frozenset(signature.parameters)
        accepts_pipe = "data" in list(signature.parameters)[1:] and "self" not in keywords

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not kwargs.keys() <= keywords:
                raise _build_unknown_argument_error(function, signature, kwargs)
            if accepts_pipe and args and "data" not in kwargs:
                args, kwargs = _move_piped_frame(args, kwargs, signature)
            setting = kwargs.get("progress")
            if setting is None and args and isinstance(args[0], ProgressOwner):
                setting = args[0].__progress_setting__()
            with np.errstate(all="warn", under="ignore"), show_progress(function.__name__, setting):
                return function(*args, **kwargs)

        wrapper.__signature__ = signature  # type: ignore[attr-defined]
        wrapper.__doc__ = _assemble_docstring(
            inspect.getdoc(function) or "", signature, parameter_docs, setup
        )
        return cast(Function, wrapper)

    return decorate


def _move_piped_frame(
    args: tuple[Any, ...], kwargs: dict[str, Any], signature: inspect.Signature
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Convert f(frame, "y ~ x", ...) and f(frame, formula="y ~ x") to the function's own order."""
    frame, *others = args
    has_positional_formula = bool(others) and isinstance(others[0], str) and "~" in others[0]
    if not (hasattr(frame, "columns") and (has_positional_formula or "formula" in kwargs)):
        return args, kwargs
    if not has_positional_formula:
        return tuple(others), kwargs | {"data": frame}
    formula, *others = others
    if list(signature.parameters)[1] == "data":
        return (formula, frame, *others), kwargs
    if "formula" in signature.parameters and not others:
        return (), kwargs | {"formula": formula, "data": frame}
    return (formula, *others), kwargs | {"data": frame}


def _expand_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature with `**kwargs: Unpack[SomeTypedDict]` replaced by that type's keys."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    parameters = []
    for parameter in signature.parameters.values():
        if parameter.kind is not parameter.VAR_KEYWORD:
            parameters.append(parameter)
            continue
        (typed_dict,) = typing.get_args(parameter.annotation)
        for name, annotation in typed_dict.__annotations__.items():
            parameters.append(
                inspect.Parameter(name, parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )
    return signature.replace(parameters=parameters)


def _build_unknown_argument_error(
    function: Callable[..., Any], signature: inspect.Signature, kwargs: Mapping[str, Any]
) -> UnknownArgumentError:
    valid_names = [name for name in signature.parameters if name != "self"]
    invalid_name = next(name for name in kwargs if name not in valid_names)
    error = build_unknown_name_error(
        invalid_name, valid_names, f"argument of {function.__name__}():"
    )
    return UnknownArgumentError(str(error))


def _assemble_docstring(
    docstring: str,
    signature: inspect.Signature,
    parameter_docs: tuple[ParameterDocs, ...],
    setup: str,
) -> str:
    """Return `docstring` with all parameters in signature order and `setup` in its example."""
    entries = {}
    if section := _PARAMETERS_SECTION.search(docstring):
        for entry in filter(None, _ENTRY_START.split(section["entries"])):
            first_name = re.split(r"[\s,]", entry.lstrip("*"), maxsplit=1)[0]
            entries[first_name] = entry.rstrip()
        docstring = docstring.replace(section[0], "")
    entry_names = " ".join(
        entry.partition("\n")[0].partition(" :")[0] for entry in entries.values()
    )
    documented_names = set(re.findall(r"\w+", entry_names))

    ordered_entries = []
    for name in signature.parameters:
        shared_description = next(
            (descriptions[name] for descriptions in parameter_docs if name in descriptions), None
        )
        if name in entries:
            ordered_entries.append(entries[name])
        elif shared_description is not None and name not in documented_names:
            type_text, _, text = inspect.cleandoc(shared_description).partition("\n")
            ordered_entries.append(f"{name} : {type_text}\n{textwrap.indent(text, '    ')}")
    if ordered_entries:
        parameters_section = "Parameters\n----------\n" + "\n".join(ordered_entries)
        docstring = docstring.replace(_RETURNS_HEADER, f"{parameters_section}\n\n{_RETURNS_HEADER}")
    if setup:
        docstring = docstring.replace(
            _EXAMPLES_HEADER, f"{_EXAMPLES_HEADER}{inspect.cleandoc(setup)}\n"
        )
    return docstring
