"""python -m tensord_torch SCRIPT [ARGUMENT...]: runs a script that says `cuda` on tensord."""

import runpy
import sys
from pathlib import Path

from tensord_torch import _as_cuda


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(f"Usage: {__doc__}")
    del sys.argv[0]
    if not Path(sys.argv[0]).exists():
        sys.exit(f"tensord_torch: there is no script '{sys.argv[0]}'")
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    _as_cuda.install()
    runpy.run_path(sys.argv[0], run_name="__main__")


main()
