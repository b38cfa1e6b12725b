"""A step's program: builds a Python environment with uv, on top of a Python that is already here.

The base keeps providing what it has, so adding one small package never downloads PyTorch again.
Nothing is written to the base. Standard input describes the environment.
"""

from __future__ import annotations

import glob
import json
import os
import pathlib
import re
import shutil
import subprocess
import sys
from typing import Any

_BORROWED = "CHISEL_BORROWED"
_AMD_INDEX = "https://repo.amd.com/rocm/whl-multi-arch/"
_SOURCES = ("UV_TORCH_BACKEND", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_OFFLINE")


def main() -> None:
    request = json.load(sys.stdin)
    home = request["directory"]
    uv = request["uv"] or install_uv(os.path.join(request["root"], "uv"), request["installers"])
    shutil.rmtree(home, ignore_errors=True)  # what an interrupted attempt left
    amd_index = rocm_index(request)
    if not os.environ.setdefault("UV_TORCH_BACKEND", "auto"):  # the build that suits this machine's GPU and driver
        del os.environ["UV_TORCH_BACKEND"]  # which uv would refuse; without it, torch comes from the usual index
    os.environ.setdefault("UV_PYTHON_INSTALL_DIR", os.path.join(request["root"], "pythons"))
    call([uv, "venv", "--quiet", "--no-project", "--python", request["python"], home])
    (site,) = glob.glob(os.path.join(glob.escape(home), "lib", "*", "site-packages"))
    borrow_metadata(request["sites"], site)
    # uv would look for a relative folder beside the list, not in the workspace.
    here = f"--find-links {pathlib.Path.cwd().as_uri()}/.chisel/"
    for name in ("requirements", "constraints"):
        with open(os.path.join(home, name + ".txt"), "w") as file:
            file.write("".join(line.replace("--find-links .chisel/", here) + "\n" for line in request[name]))
    lists = ["-r", os.path.join(home, "requirements.txt")]
    lists += ["-c", os.path.join(home, "constraints.txt")] if request["constraints"] else []
    install = [uv, "pip", "install", "--python", os.path.join(home, "bin", "python"), *lists]
    if not (amd_index and installed_from_amd(install, amd_index, request)):
        call(install)
    for marker in glob.glob(os.path.join(glob.escape(site), "*.dist-info", _BORROWED)):
        shutil.rmtree(os.path.dirname(marker))
    with open(os.path.join(site, "zz_chisel_base.pth"), "w") as file:
        file.write("".join(f"import site; site.addsitedir({path!r})\n" for path in request["sites"]))
    if request["sites"]:
        borrow_scripts(os.path.dirname(request["python"]), os.path.join(home, "bin"))


def rocm_index(request: dict[str, Any]) -> str | None:
    """Returns AMD's index, if PyTorch is to be installed on a ROCm of AMD's new layout and the user chose no source.

    PyTorch's own wheels bundle an older ROCm, beside which that machine's rocprofv3 aborts or hangs.
    """
    lines = "\n".join(request["requirements"])
    has_torch = any(glob.glob(os.path.join(glob.escape(site), "torch-*.dist-info")) for site in request["sites"])
    if has_torch or not (request.get("amd_architecture") and re.search(r"(?im)^torch\b(?!-)", lines)):
        return None
    if "CHISEL_ROCM_INDEX" in os.environ:
        return os.environ["CHISEL_ROCM_INDEX"] or None
    has_source = any(name in os.environ for name in _SOURCES) or re.search(r"(?m)^(-i|--(extra-)?index-url)\b", lines)
    is_new_layout = glob.glob(os.environ.get("CHISEL_SYSROOT", "") + "/opt/rocm/core-*")
    return _AMD_INDEX if is_new_layout and not has_source else None


def installed_from_amd(install: list[str], index: str, request: dict[str, Any]) -> bool:
    """AMD's wheels bring a whole ROCm, with device code for the GPU that an extra names."""
    names = re.findall(r"(?im)^(torch|torchvision)\b(?!-)", "\n".join(request["requirements"]))
    extras = [f"{name}[device-{request['amd_architecture']}]" for name in names]
    env = {name: value for name, value in os.environ.items() if name != "UV_TORCH_BACKEND"}
    if subprocess.call([*install, "--index", index, *extras], env=env) == 0:
        return True
    print("AMD's index cannot meet these requirements, so PyTorch's own build is used.", flush=True)
    return False


def install_uv(folder: str, pythons: list[str]) -> str:
    uv = os.path.join(folder, "bin", "uv")
    for python in pythons:
        if not os.path.exists(uv):
            pip = [python, "-m", "pip", "install", "--quiet", "--no-cache-dir", "--upgrade", "--target", folder, "uv"]
            subprocess.run(pip, check=False)
    if not os.path.exists(uv):
        sys.exit("error: uv is not on this machine, and no pip here could install it")
    return uv


def borrow_metadata(sites: list[str], site: str) -> None:
    """Show uv the base's packages as installed. If it replaces one, it removes only this record."""
    seen = set()
    for base in sites:
        for source in glob.glob(os.path.join(glob.escape(base), "*.dist-info", "METADATA")):
            name = os.path.basename(os.path.dirname(source))
            package = name.split("-")[0].lower()
            if package not in seen:
                seen.add(package)
                os.mkdir(os.path.join(site, name))
                shutil.copyfile(source, os.path.join(site, name, "METADATA"))
                for record in ("RECORD", _BORROWED):
                    with open(os.path.join(site, name, record), "w") as file:
                        file.write("".join(f"{name}/{entry},,\n" for entry in ("METADATA", "RECORD", _BORROWED)))


def borrow_scripts(base: str, folder: str) -> None:
    """Copy the base's entry points, such as torchrun, so that they start this environment's Python."""
    if base not in ("/bin", "/usr/bin"):
        for name in set(os.listdir(base)) - set(os.listdir(folder)):
            source = os.path.join(base, name)
            if os.path.isfile(source) and os.access(source, os.R_OK):
                with open(source, "rb") as file:
                    first = file.readline(256)
                    if first.startswith(b"#!" + os.fsencode(base) + b"/python"):
                        with open(os.path.join(folder, name), "wb") as copy:
                            copy.write(b"#!/usr/bin/env python\n" + file.read())
                        os.chmod(copy.name, 0o755)


def call(argv: list[str]) -> None:
    code = subprocess.call(argv)
    if code:
        sys.exit(code)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
