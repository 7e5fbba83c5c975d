"""Wraps the functions of other modules, so that neither a failure of the hook nor its frames reach the program."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


def guarded(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a part of the hook, and gives None if it fails."""
    try:
        return function(*args, **kwargs)
    except Exception:
        return None


def wrap(owner: Any, name: str, before: Callable[..., Any], after: Callable[..., Any] | None = None) -> None:
    """Calls `before` with the arguments of each call. If it returns something, `after` gets that and the result."""
    original = getattr(owner, name)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        state = result = None
        try:
            state = before(*args, **kwargs)
        except Exception:
            pass
        try:
            result = original(*args, **kwargs)
            return result
        except BaseException as error:
            # Takes this frame out of the traceback. Before 3.11, Python puts it back.
            BaseException.with_traceback(error, error.__traceback__ and error.__traceback__.tb_next)
            raise
        finally:
            if after and state is not None:
                try:
                    after(state, result)
                except Exception:
                    pass

    for attribute in "__module__", "__name__", "__qualname__", "__doc__":
        setattr(wrapper, attribute, getattr(original, attribute))
    setattr(wrapper, "__wrapped__", original)
    setattr(owner, name, wrapper)
