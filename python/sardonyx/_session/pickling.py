"""The state in a pickle of a session or of its options.

The state is a dict. Sardonyx's part is under one key, and holds only built-in types, arrays and public
classes, so that private code may change freely. The other keys are the attributes of a subclass, which may
therefore edit what `super().__getstate__()` gives in the usual way.
"""

from collections.abc import Collection
from pickle import UnpicklingError
from types import MemberDescriptorType
from typing import Any, TypeAlias

from sardonyx import _core

State: TypeAlias = dict[str, Any]

#: Raise it when a release changes what the state holds, and convert the earlier form in old_pickles.py.
FORMAT_VERSION = 2
#: The dot keeps it apart from any attribute's name.
_KEY = "sardonyx.state"


def attributes_of(instance: object, left_out: Collection[str]) -> State:
    """Those in its dict and those in slots."""
    return {
        name: value for name, value in flatten(object.__getstate__(instance)).items() if name not in left_out
    }


def flatten(default_state: Any) -> State:
    """Python's default state is None, a dict, or a pair of those for an object with slots."""
    in_dict, in_slots = default_state if isinstance(default_state, tuple) else (default_state, None)
    return {**(in_dict or {}), **(in_slots or {})}


def pack(description: State, attributes: State) -> State:
    return {
        _KEY: {"format_version": FORMAT_VERSION, "written_by": _core.VERSION, **description},
        **attributes,
    }


def is_versioned(state: object) -> bool:
    return isinstance(state, dict) and _KEY in state


def unpack(instance: object, state: State) -> State:
    """Gives the instance the attributes of its subclass, and returns Sardonyx's part of the state."""
    attributes = dict(state)
    description: State = attributes.pop(_KEY)
    if description["format_version"] > FORMAT_VERSION:
        raise UnpicklingError(
            f"This {type(instance).__name__} was pickled by Sardonyx {description['written_by']} in format "
            f"version {description['format_version']}, but Sardonyx {_core.VERSION} reads only "
            f"versions up to {FORMAT_VERSION}. Upgrade Sardonyx to open it."
        )
    for name, value in attributes.items():
        if isinstance(getattr(type(instance), name, None), MemberDescriptorType):
            object.__setattr__(instance, name, value)
        else:
            vars(instance)[name] = value
    return description
