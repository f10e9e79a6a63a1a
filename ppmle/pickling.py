"""Lets the standard `pickle` carry results, whose models hold closures that it cannot take."""

import io
import pickle
import threading
from contextvars import ContextVar
from functools import cache
from typing import Any, SupportsIndex

import cloudpickle

_packing = ContextVar("packing", default=False)
_CACHED_FUNCTION = type(cache(len))


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Caches that belong to an instance or a thread start empty again."""
        if isinstance(value, threading.local):
            return type(value), ()
        if isinstance(value, _CACHED_FUNCTION):
            return cache, (value.__wrapped__,)
        return super().reducer_override(value)


def portable[T: type](cls: T) -> T:
    """Instances travel as one cloudpickle, within which everything keeps its identity."""

    def reduce(instance: Any, protocol: SupportsIndex) -> Any:
        if _packing.get():
            return object.__reduce_ex__(instance, protocol)
        token = _packing.set(True)
        try:
            with io.BytesIO() as file:
                _Pickler(file).dump(instance)
                return pickle.loads, (file.getvalue(),)
        finally:
            _packing.reset(token)

    cls.__reduce_ex__ = reduce  # type: ignore[method-assign, assignment]
    return cls
