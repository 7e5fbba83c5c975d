"""retryscope's hook for CPython. retry-hooks/README.md describes the notes that it sends.

This file and `start` are compiled each time Python starts. The rest loads when the program needs it.
"""

import sys

machinery = sys.modules["_frozen_importlib_external"]  # `importlib.machinery`, without the cost of importing it


class Loader(machinery.SourceFileLoader):  # type: ignore[name-defined]
    """Gives the hook's code file names such as `<frozen retryscope_hook.notes>`.

    Coverage tools and stack walkers then take it for part of Python, and not of the program.
    """

    def get_code(self, name: str) -> object:
        return compile(self.get_data(self.path), f"<frozen {name}>", "exec", dont_inherit=True)

    get_code.__code__ = get_code.__code__.replace(co_filename="<frozen retryscope_hook>")


sys.path_importer_cache[__path__[0]] = machinery.FileFinder(__path__[0], (Loader, [".py"]))
__import__("retryscope_hook.start")
