"""Keeps experiment trackers from recording the starts of a program that only chisel wants."""

from __future__ import annotations

from pathlib import Path


def without_uploads(folder: str) -> dict[str, str]:
    """Returns the variables for such a start. MLflow has no switch, so it logs into `folder`, which is thrown away."""
    return {
        "WANDB_MODE": "disabled",
        "SWANLAB_MODE": "disabled",
        "NEPTUNE_MODE": "debug",
        "CLEARML_OFFLINE_MODE": "1",
        "COMET_START_ONLINE": "0",
        "COMET_AUTO_LOG_DISABLE": "1",
        "MLFLOW_TRACKING_URI": Path(folder, "chisel-mlruns").as_uri(),  # mlflow-skinny cannot open a database
        "MLFLOW_ALLOW_FILE_STORE": "true",
    }
