"""Runs a command that chisel printed, as a user who pastes it into a shell would."""

import re
import subprocess


def paste_fetch(laptop, printed, expect=0):
    """Returns the document of the one `chisel fetch` in the text."""
    (arguments,) = re.findall(r"`chisel fetch (.*?)` downloads", printed)
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {arguments}"], text=True).splitlines()
    return laptop.json("fetch", *words, expect=expect)
