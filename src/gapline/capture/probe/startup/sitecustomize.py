"""Starts the probe as Python starts, then runs the sitecustomize that this one hides.

Any Python on the machine may run this file, so it keeps to syntax that all of them accept.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _start_probe():
    from importlib.util import module_from_spec, spec_from_file_location

    spec = spec_from_file_location("_gapline_probe", os.path.join(os.path.dirname(_HERE), "__init__.py"))
    probe = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(probe)
    probe.start()


def _run_hidden():
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)
        sys.modules["_gapline_startup"] = this  # Python 2 empties a module that nothing holds


try:
    _run_hidden()
finally:
    if sys.version_info >= (3, 11) and os.environ.get("GAPLINE_PROBE"):
        _start_probe()
