"""Enumerate the public API from the package's exports."""

import inspect

import pandas as pd

import bayesfactor_py


def find_public_members():
    """Yield (owner, name, member) for each function, class, method and property."""
    for name in bayesfactor_py.__all__:
        member = getattr(bayesfactor_py, name)
        if inspect.ismodule(member):
            yield from (
                (member, member_name, getattr(member, member_name))
                for member_name in member.__all__
            )
            continue
        yield bayesfactor_py, name, member
        if inspect.isclass(member) and not issubclass(member, Exception):
            for member_name, attribute in inspect.getmembers(member):
                is_inherited_from_pandas = issubclass(member, pd.DataFrame) and hasattr(
                    pd.DataFrame, member_name
                )
                if not member_name.startswith("_") and not is_inherited_from_pandas:
                    yield member, member_name, attribute


def find_public_routines():
    """Yield each function or method once, with the module or class that defines it."""
    seen = set()
    for owner, name, member in find_public_members():
        if inspect.isroutine(member) and member not in seen:
            seen.add(member)
            bases = inspect.getmro(owner) if inspect.isclass(owner) else [owner]
            yield next(base for base in bases if name in vars(base)), name, member
