"""Starts retryscope's hook, and then gives way to the program's own `sitecustomize`.

Every Python under `--hooks` runs this file, so it keeps to the syntax of 2.7.
"""

import os
import sys

if (3, 9) <= sys.version_info[:2] <= (3, 14) and sys.implementation.name == "cpython":
    try:
        __import__("retryscope_hook")
    except Exception:
        pass

folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
sys.path_importer_cache.pop(folder, None)

# Python 2 wipes the globals of a module that nothing refers to.
this_module = sys.modules.pop(__name__)
# If there is no other, `site` gets the ImportError that it would have got without us, and ignores it.
__import__("sitecustomize")
