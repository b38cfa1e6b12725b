"""GPU prices and droplets in a terminal, from the documents that --json prints."""

import click

from chisel.model import units
from chisel.model.codec import Json, epoch
from chisel.model.safe_text import plain

_WATCHDOG = {
    "armed": "armed, with the {token}",
    "off": "holds no token, as configured",
    "unknown": "cannot be seen from here",
    "stopped": "NOT RUNNING",
    "token_refused": "ITS TOKEN IS REFUSED",
    "token_missing": "HAS NO TOKEN",
    "token_unconfirmed": "running, but has not reached the API yet",
}


def print_gpus(gpus: list[Json]) -> None:
    from chisel.report.terminal import print_table

    if not gpus:
        click.echo("No GPU sizes are listed for this account.")
        return
    rows = [
        [
            gpu["gpu_type"],
            gpu["size"],
            f"{gpu['vram_gb']} GB" if gpu["vram_gb"] else units.MISSING,
            units.money(gpu["price_per_hour_usd"]),
            (" ".join(gpu["regions"]) or "none listed") if gpu["available"] else "not on sale",
        ]
        for gpu in gpus
    ]
    print_table(["--gpu-type", "Size", "Memory", "An hour", "Regions"], rows, words=4, numbers={2, 3})
    click.echo("\nThe regions are a hint: where none is listed there may still be stock, and chisel tries each.")


def print_droplets(droplets: list[Json], out_of_reach: list[str], *, is_whole: bool) -> None:
    for name in out_of_reach:
        click.echo(plain(f"{name}: this token cannot see it, and it may be billing"))
    if is_whole and not (droplets or out_of_reach):
        click.echo("No droplets. Nothing of chisel's is billing.")
    for droplet in droplets:
        place = f" in {droplet['region']}" if droplet["region"] else ""
        whose = "" if droplet["mine"] else ", from another laptop"
        lines = [f"{droplet['name']}: {droplet['state']}, {droplet['size']}{place}{whose}"]
        lines += [f"  {label:<10} {value}" for label, value in _facts(droplet) if value]
        click.echo(plain("\n".join(lines)))


def _facts(droplet: Json) -> list[tuple[str, str | None]]:
    if droplet["age_s"] is None:
        return [("note", "It was asked for, and has not shown up. If nobody waits for it, it is destroyed if it does.")]
    layers, ends = droplet["layers"], f"at its deadline, {_moment(droplet['deadline'])}"
    if droplet["ends_at"] != droplet["deadline"]:
        ends = f"at {_moment(droplet['ends_at'])} unless it is used, and at the latest {ends}"
    if droplet["down_when_drained"]:
        ends = f"as soon as it is drained; otherwise {ends}"
    elif droplet["state"] == "busy":
        ends = f"once it has been idle, and at the latest {ends}"
    idle = f", idle for {units.span(droplet['idle_s'])}" if droplet["state"] == "idle" else ""
    cost = (
        f"{units.money(droplet['cost_usd'])} so far" if droplet["cost_usd"] != 0 else "nothing unless it becomes usable"
    )
    swept = layers["sweep_after"] and _moment(layers["sweep_after"])
    return [
        ("age", units.span(droplet["age_s"]) + idle),
        ("cost", f"{cost}, at {units.money(droplet['price_per_hour_usd'])} an hour"),
        ("ends", ends),
        ("runs", droplet["uncollected_runs"] and f"{droplet['uncollected_runs']} not collected yet"),
        ("watchdog", _WATCHDOG[layers["watchdog"]].format(token=(layers["watchdog_token"] or "").replace("_", " "))),
        ("scheduler", "running on this laptop" if layers["scheduler"] else "not running on this laptop"),
        ("cleanup", swept and f"`chisel cleanup`, wherever you schedule it, deletes it after {swept}"),
        ("broker", layers["broker"] and "destroys it when your credit ends, or its watchdog falls silent"),
    ]


def print_ended(ended: list[Json], remaining: list[Json], if_none: str | None, verb: str = "Destroyed") -> None:
    for droplet in ended:
        bill = (
            f" after {units.span(droplet['age_s'])} and {units.money(droplet['cost_usd'])}"
            if droplet["cost_usd"]
            else ""
        )
        click.echo(plain(f"{verb} {droplet['name']}{bill}."))
    if if_none and not ended:
        click.echo(if_none)
    for droplet in remaining:
        whose = "" if droplet["mine"] else ", from another laptop"
        state = "Not confirmed" if droplet["age_s"] is None else "Still billing"
        click.echo(plain(f"{state}: {droplet['name']}{whose}, with its deadline at {_moment(droplet['deadline'])}."))


def _moment(iso: str) -> str:
    return units.moment(epoch(iso))
