"""Waits for the program to import a module that the hook patches, or to end."""

import _thread
import atexit
import os
import sys
import time

TYPE_CHECKING = False  # `typing` takes longer to import than Python takes to start.
if TYPE_CHECKING:
    from typing import Any

# The module that the program imports, and the hook's module and function that patch it.
PATCHES = {
    "asyncio.base_events": ("tasks", "patch_loop"),
    "asyncio.selector_events": ("sockets", "patch_sockets"),
    "threading": ("threads", "patch_threading"),
    "concurrent.futures.thread": ("threads", "patch_executor"),
    "socketserver": ("threads", "patch_socketserver"),
    "unittest.result": ("runners", "patch_unittest"),
    "_pytest.runner": ("runners", "patch_pytest"),
}
# Only `inject` sets these.
CONTROL, AUTHORITY = os.environ.get("RETRYSCOPE_CONTROL"), os.environ.get("RETRYSCOPE_AUTHORITY")
if CONTROL:
    PATCHES.update({
        "unittest.case": ("turns", "patch_test_case"),
        "unittest.async_case": ("turns", "patch_test_case"),
        "unittest.mock": ("turns", "patch_mock"),
        "_pytest.monkeypatch": ("turns", "patch_monkeypatch"),
    })
if AUTHORITY:
    PATCHES["ssl"] = "trust", "patch_ssl"
if os.environ.get("RETRYSCOPE_WAITS"):
    PATCHES.update({name: ("clocks", "patch_" + name) for name in ("time", "asyncio", "datetime")})


class Real:
    """Taken before the program can replace them. They are in a class because pyfakefs and freezegun search globals."""

    access, urandom, monotonic = os.access, os.urandom, time.monotonic
    open, read, write, close, getpid, sleep = os.open, os.read, os.write, os.close, os.getpid, time.sleep
    local = getattr(_thread, "_local")


def run(module: str, function: str, argument: object) -> None:
    try:
        getattr(__import__(f"retryscope_hook.{module}", fromlist=[function]), function)(argument)
    except Exception:
        pass


class ImportWatcher:
    """Lets the other finders find a module, and patches it once it has run."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in PATCHES:
            return None
        try:
            later = sys.meta_path[sys.meta_path.index(self) + 1:]
            spec: "Any" = next(filter(None, (finder.find_spec(name, path, target) for finder in later)))
            loader = spec.loader

            def exec_module(module: object) -> None:
                del loader.exec_module
                loader.exec_module(module)
                run(*PATCHES[name], module)

            if loader.name == name:  # Other modules do not share this loader.
                loader.exec_module = exec_module
            return spec
        except Exception:
            return None


def at_exit() -> None:
    """Python keeps the exception that ends it in `sys.last_value`, so `sys.excepthook` can stay the program's."""
    if hasattr(sys, "last_value"):
        run("exceptions", "process_ended", sys.last_value)


atexit.register(at_exit)
sys.meta_path.insert(0, ImportWatcher())
for imported in PATCHES.keys() & sys.modules.keys():
    run(*PATCHES[imported], sys.modules[imported])
