"""`chisel gpus`."""

import click

from chisel.cli import options
from chisel.cli.output import print_json
from chisel.cloud import account, gpu_types
from chisel.report import cloud


@click.command()
@options.json_flag
def gpus(as_json: bool) -> None:
    """List the GPUs of your broker or of DigitalOcean, with today's prices and regions."""
    api = account.preferred().api
    offered, regions = api.offers(), api.open_regions()
    rows = [
        {
            # Show the slug where the short name would choose another size.
            "gpu_type": gpu_types.type_of(size.slug)
            if gpu_types.find(offered, gpu_types.type_of(size.slug)) == size
            else size.slug,
            "size": size.slug,
            "vendor": size.vendor,
            "gpu_count": size.gpu_count,
            "vram_gb": size.vram_gb,
            "price_per_hour_usd": size.price_per_hour_usd,
            "available": size.available,
            "regions": gpu_types.listed_regions(size, regions),
        }
        for size in sorted(offered, key=lambda size: (size.price_per_hour_usd, size.slug))
    ]
    if as_json:
        print_json({"status": "ok", "gpus": rows})
    else:
        cloud.print_gpus(rows)
