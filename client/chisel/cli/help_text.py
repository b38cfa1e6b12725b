"""How a command's --help lists its options."""

import click
from click.types import OptionHelpExtra

# The options that many commands share, by their parameters' names. A command's own options come before these.
_SECTIONS = {
    "Where and how it runs": ("hosts", "gpu_types", "gpus", "nodes", "timeout_s", "detach", "dry_run", "cold", "sudo"),
    "Build and environment": ("cflags", "build", "python", "packages", "env"),
    "On a rented GPU": ("down", "max_cost_usd", "yes"),
    "Results": ("pull", "output_dir", "as_json"),
}


class SectionedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {
            option.name: row
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx))
        }
        shared = {title: [rows.pop(name) for name in names if name in rows] for title, names in _SECTIONS.items()}
        for title, section in {"Options": list(rows.values()), **shared}.items():
            if section:
                with formatter.section(title):
                    formatter.write_dl(section, col_max=24)


class Bounded(click.Option):
    """A number whose range shows in the error for a value outside it, and not in --help."""

    def get_help_extra(self, ctx: click.Context) -> OptionHelpExtra:
        extra = super().get_help_extra(ctx)
        extra.pop("range", None)
        return extra


def hide(command: click.Command, *names: str) -> None:
    """Leaves options out of --help that the command takes only to refuse them with the reason."""
    for option in command.params:
        if isinstance(option, click.Option) and option.name in names:
            option.hidden = True
