"""The `chisel-broker` program. It is installed without its extra too, and then says what is missing."""

import gc
import sys
from importlib.util import find_spec

_NEEDED = ("alembic", "fastapi", "prometheus_client", "sqlalchemy", "uvicorn")


def main() -> None:
    if missing := [name for name in _NEEDED if find_spec(name) is None]:
        print(f'error: The broker needs {", ".join(missing)}.\nIn a clone: pip install ".[broker]"', file=sys.stderr)
        sys.exit(2)
    # The imports make many objects and no garbage, so searching them only slows the start and the exit.
    gc.disable()
    from chisel_broker import cli

    gc.freeze()
    gc.enable()
    cli.main()


if __name__ == "__main__":
    main()
