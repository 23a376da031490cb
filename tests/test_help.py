"""Each public docstring documents the parameters and return value, and has a working example."""

import doctest
import inspect
import re
from typing import Any

import pytest

import bayesfactor_py
from tests.public_names import find_public_members, find_public_routines

FUNCTIONS = [
    pytest.param(routine, id=routine.__qualname__) for _, _, routine in find_public_routines()
]


def test_classes_and_properties_have_docstrings():
    for _, name, member in find_public_members():
        if inspect.isclass(member) or isinstance(member, property):
            is_generated = re.match(rf"{name}\(.*\)$", member.__doc__ or "")  # by a dataclass
            assert member.__doc__ and not is_generated, name


@pytest.mark.parametrize("function", FUNCTIONS)
def test_docstring_documents_parameters_and_return_value(function):
    text, signature = inspect.getdoc(function), inspect.signature(function)
    parameters = re.search(r"^Parameters\n-+\n(.*?)\n\nReturns\n", text, re.M | re.S)
    parameter_headers = re.findall(
        r"^(\S.*?) : \S.*\n    \S", parameters[1] if parameters else "", re.M
    )
    documented = re.findall(r"\w+", " ".join(parameter_headers))
    assert sorted(documented) == sorted(set(signature.parameters) - {"self"})
    assert re.search(r"^Returns\n-+\n\S", text, re.M)
    assert all(p.kind is not p.VAR_KEYWORD for p in signature.parameters.values())
    assert signature.return_annotation not in (Any, "Any", signature.empty)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_docstring_example_passes(function, pyplot):
    example = doctest.DocTestParser().get_doctest(function.__doc__, {}, function.__name__, None, 0)
    assert any(function.__name__ in line.source for line in example.examples)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    assert not runner.run(example).failed


def test_misspelt_keyword_suggests_closest_match():
    with pytest.raises(bayesfactor_py.UnknownNameError, match="Did you mean 'whichRandom'"):
        bayesfactor_py.anovaBF("y ~ a", None, which_random="s")
