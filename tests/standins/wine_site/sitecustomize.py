"""Fills the gaps of Wine 8."""

import os
import sys

# Windows lists its named pipes, where paramiko looks for an SSH agent. Wine refuses to.
_listdir = os.listdir
os.listdir = lambda path=".": [] if str(path).startswith("\\\\.\\pipe") else _listdir(path)

# The platform module asks WMI, which crashes here. Without this module it asks the registry.
sys.modules["_wmi"] = None
