"""`chisel try`."""

from dataclasses import replace
from typing import Any

import click

from chisel.cli import options, profile
from chisel.cli.help_text import hide
from chisel.model.request import TryRequest


@click.command("try", cls=profile.RunCommand)
@profile.files_option
@options.declared(TryRequest)
@options.run_options
@profile.command_argument
def try_(**given: Any) -> None:
    """Measure known fixes on a copy of a PyTorch program, and get a patch of those that help.

    The program starts many times, and is stopped each time once enough steps are timed. Your files
    never change. A fix that crashes, or that changes results by more than its rounding, is dropped.

    \b
      chisel try -f train.py
      chisel try -f . --exact "python train.py --steps 500"
      chisel try -f train.py --only bf16,compile --budget 300
    """
    profile.start(
        replace(profile.request_of(given), try_request=TryRequest(**options.values(TryRequest, given))), given
    )


hide(try_, "pull", "nodes")
