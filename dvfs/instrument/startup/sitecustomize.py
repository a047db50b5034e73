"""Every Python in an application with `--function` runs this first, since PYTHONPATH leads here.

Any Python 3 must be able to read it, and the application's need not have dvfs installed.
"""

import os
import sys

HERE = os.path.dirname(__file__)  # noqa: PTH120


def _wrap_functions() -> None:
    from importlib.util import module_from_spec, spec_from_file_location

    if "dvfs" not in sys.modules:  # this very copy, without the packages that lie beside it
        spec = spec_from_file_location("dvfs", os.path.normpath(HERE + "/../../__init__.py"))
        assert spec and spec.loader
        sys.modules["dvfs"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["dvfs"])
    from dvfs.instrument.wrapping import watch_modules

    watch_modules()


sys.path[:] = [folder for folder in sys.path if folder != HERE]
_own_module = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")  # the one that would have run without dvfs
except ImportError as error:
    if error.name != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _own_module)
    if sys.version_info >= (3, 11) and os.environ.get("DVFS_SESSION"):
        _wrap_functions()
