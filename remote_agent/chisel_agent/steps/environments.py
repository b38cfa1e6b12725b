"""A step's program: builds a Python environment with uv, on top of a Python that is already here.

The base keeps providing what it has, so adding one small package never downloads PyTorch again.
Nothing is written to the base. Standard input describes the environment.
"""

from __future__ import annotations

import glob
import json
import os
import pathlib
import shutil
import subprocess
import sys

_BORROWED = "CHISEL_BORROWED"


def main() -> None:
    request = json.load(sys.stdin)
    home = request["directory"]
    uv = request["uv"] or install_uv(os.path.join(request["root"], "uv"), request["installers"])
    shutil.rmtree(home, ignore_errors=True)  # what an interrupted attempt left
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
    call([uv, "pip", "install", "--python", os.path.join(home, "bin", "python"), *lists])
    for marker in glob.glob(os.path.join(glob.escape(site), "*.dist-info", _BORROWED)):
        shutil.rmtree(os.path.dirname(marker))
    with open(os.path.join(site, "zz_chisel_base.pth"), "w") as file:
        file.write("".join(f"import site; site.addsitedir({path!r})\n" for path in request["sites"]))
    if request["sites"]:
        borrow_scripts(os.path.dirname(request["python"]), os.path.join(home, "bin"))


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
    main()
