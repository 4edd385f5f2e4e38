"""What is released must keep working, and `public_surface.txt` lists its Python names.

A new line there is a promise. A line may change only so that every old call still works.
"""

import dataclasses
import inspect
from pathlib import Path
from typing import Unpack, get_args, get_origin

import spendcap
from spendcap import asgi, client, direct, errors, services, testing

MODULES = (spendcap, errors, client, testing, services, direct, asgi)
PUBLIC = [getattr(module, name) for module in MODULES for name in module.__all__]
# Callers get every other class from a call, so its constructor is private.
CONSTRUCTED = {"Budget", "SpendCap", "Client", "AsyncClient", "FakeJudge", "FakeServer"}
CONSTRUCTED |= {"DirectClient", "AsyncDirectClient"}
BLOCKS = ("__enter__", "__aenter__")


def parameters(function):
    """Names, kinds and defaults. A typed `**body` stands for its keys."""
    for each in inspect.signature(function).parameters.values():
        if get_origin(each.annotation) is Unpack:
            [body] = get_args(each.annotation)
            for key in sorted(body.__annotations__):
                default = each.empty if key in body.__required_keys__ else ...
                yield inspect.Parameter(key, each.KEYWORD_ONLY, default=default)
        elif each.name != "self":
            yield each.replace(annotation=each.empty)


def call(name, function):
    signature = str(inspect.Signature(list(parameters(function)))).replace("Ellipsis", "...")
    return f"{'async ' * inspect.iscoroutinefunction(function)}{name}{signature}"


def attributes(kind):
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if issubclass(kind, Exception):
        return vars(kind("detail"))
    if kind is testing.FakeJudge:
        with kind() as judge:
            return vars(judge)
    return vars(kind()) if kind in (spendcap.Budget, spendcap.SpendCap, testing.FakeServer) else ()


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("spendcap")]
    for base in kind.__bases__:
        if base in PUBLIC or base not in [*ours, object]:
            yield f"extends {base.__name__}"
    for name in sorted({*attributes(kind), *(name for base in ours for name in vars(base))}):
        member = getattr(kind, name, None)
        if name.startswith("_") and name not in BLOCKS:
            continue
        if inspect.isfunction(member):
            yield call(name, member)
        else:
            yield f"{name} = {member!r}" if isinstance(member, str | int) else name


def surface(module):
    for name in sorted(module.__all__):
        thing, path = getattr(module, name), f"{module.__name__}.{name}"
        if module is not errors and thing is getattr(errors, name, None):
            yield f"{path} is {errors.__name__}.{name}"
        elif inspect.isclass(thing):
            yield call(path, thing) if name in CONSTRUCTED or module is errors else path
            yield from (f"    {member}" for member in members(thing))
        else:
            yield call(path, thing)


def test_the_public_names_and_signatures_are_the_listed_ones():
    listed = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    assert [line for module in MODULES for line in surface(module)] == listed


def test_every_error_is_exported():
    defined = {name for name in vars(errors) if name.endswith("Error")}
    assert defined == set(errors.__all__) <= set(spendcap.__all__)
