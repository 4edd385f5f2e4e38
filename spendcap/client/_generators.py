"""Finds a `with` block that would lose its effect at a `yield`.

FastAPI runs each step of a sync generator, be it a dependency or a streamed body, on a thread pool
in a new copy of the context. What the generator sets is gone by its next step.
"""

import dis
import inspect
from types import FrameType
from typing import Any

from spendcap.errors import InvalidError

_GO_BETWEENS = ("contextlib", "spendcap.")
_THREAD_POOLS = ("anyio.", "concurrent.futures.", "fastapi.", "starlette.")


def refuse_lost_context(name: str) -> None:
    generators = []
    frame = inspect.currentframe()
    while frame:
        module = frame.f_globals.get("__name__", "")
        if (module, frame.f_code.co_name) == ("contextlib", "inner"):
            return  # As a decorator, the block ends with the call.
        if not module.startswith(_GO_BETWEENS):
            if not frame.f_code.co_flags & inspect.CO_GENERATOR:
                break
            generators.append(frame)
        frame = frame.f_back
    if generators and module.startswith(_THREAD_POOLS) and all(map(_yields_inside, generators)):
        raise InvalidError(
            f"`with {name}(...)` would be lost at the `yield` of {generators[-1].f_code.co_name}()"
            ", as each step of that generator runs in a new context on a thread pool. "
            "Make it `async def`, or keep the `yield` outside the block."
        )


def _yields_inside(frame: FrameType) -> bool:
    """Whether the block that `frame` is entering has a `yield`: one under the same handler."""
    code: Any = dis.Bytecode(frame.f_code)

    def handler(offset: int) -> int | None:
        return next((e.target for e in code.exception_entries if e.start <= offset < e.end), None)

    later = [step for step in code if step.offset > frame.f_lasti]
    ours = handler(later[0].offset)
    for step in later:
        offset = step.offset if step.opname == "YIELD_VALUE" else None
        while offset is not None:
            if (offset := handler(offset)) == ours:
                return True
    return False
