"""Warnings that point at the user's own line."""

import inspect
import warnings

_PASSED_OVER = (__name__.partition(".")[0], "sklearn", "joblib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _PASSED_OVER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_unused(name: str, reason: str) -> None:
    warn(f"{name} has no effect, because {reason}.")
