import importlib.util

from chisel.pipeline.warm import preload


def test_every_preloaded_module_exists():
    assert all(importlib.util.find_spec(f"chisel.{name}") for name in preload.MODULES)
