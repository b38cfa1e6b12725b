#!/usr/bin/env bash
# Makes a Windows Python with chisel's dependencies, in the folder given, for Wine to run. It needs micromamba and uv.
# The folder must not lie directly in a virtual environment, which that Python would take for its own.
set -euo pipefail
mkdir -p "$(dirname "$1")"
folder=$(realpath "$1")
rm -f "$folder/ready"
micromamba create --quiet --yes --prefix "$folder" --platform win-64 --override-channels --channel conda-forge python=3.12
rm -rf "${folder:?}/lib" # pip lands there when this runs on Linux, and Wine would take it for Lib
# Newer builds of these three need functions that Wine 8 lacks.
uv pip install --quiet --python-platform x86_64-pc-windows-msvc --python-version 3.12 --only-binary :all: \
  --target "$folder/Lib/site-packages" --requirements "$(dirname "$0")/../../pyproject.toml" \
  numpy==1.26.4 cryptography==42.0.8 bcrypt==4.0.1
touch "$folder/ready"
