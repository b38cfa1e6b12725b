import gc
import sys
from typing import NoReturn


def main() -> NoReturn:
    # Imports and manifests make many objects and no cycles. Searching them costs a tenth of a run.
    gc.set_threshold(200_000)
    from chisel.remote.link import preconnect

    preconnect.begin(sys.argv[1:])
    from chisel import cli

    cli.main()


if __name__ == "__main__":
    main()
