"""What cloud-init does on a new droplet: take the pinned host key and start the watchdog. Nothing else."""

import json
from importlib import resources

import yaml

from chisel.model.codec import Json

_MOST_BYTES = 64 << 10
_LONGEST_MARGIN_S = 300
_END = "CHISEL_END_OF_FILE"

# bootcmd, because runcmd waits for the image's own scripts. It runs before write_files, and at every boot.
# The unit is enabled as well, since cloud-init may not get this far on a full disk.
_SCRIPT = """\
state="${{CHISEL_SYSROOT-}}/var/lib/chisel"
units="${{CHISEL_SYSROOT-}}/etc/systemd/system"
if [ ! -e "$state/installed-{launch}" ]; then
  rm -rf "$state"
  mkdir -p "$units" "$state"
  chmod 700 "$state"
{files}
  systemctl enable chisel-watchdog.service
  sync -f "$state" || true
  : > "$state/installed-{launch}"
  systemctl restart --no-block chisel-watchdog.service
fi
systemctl start --no-block chisel-watchdog.service
"""


def margin_s(lifetime_s: float) -> float:
    """How long before its deadline a droplet stops its jobs, so that their results can be downloaded."""
    return min(_LONGEST_MARGIN_S, lifetime_s / 10)


def render(launch: str, host_key: tuple[str, str], state: Json) -> str:
    """`state` holds the watchdog's first files, by name. Any process on the droplet can read all of this."""
    unit = (resources.files("chisel") / "data" / "chisel-watchdog.service").read_text(encoding="ascii")
    watchdog = (resources.files("chisel_agent") / "watchdog.py").read_text(encoding="ascii")
    files = {"$state/watchdog.py": watchdog, "$units/chisel-watchdog.service": unit}
    files |= {f"$state/{name}": json.dumps(value) + "\n" for name, value in state.items()}
    writes = "\n".join(f"  cat > \"{path}\" <<'{_END}'\n{text}{_END}" for path, text in files.items())
    private, public = host_key
    document = {
        "ssh_deletekeys": True,
        "ssh_keys": {"ed25519_private": private, "ed25519_public": public},
        "bootcmd": [_SCRIPT.format(launch=launch, files=writes)],
    }
    text = "#cloud-config\n" + yaml.dump(document, Dumper=_Dumper, width=_MOST_BYTES)
    # One character that is not ASCII makes cloud-init drop the whole document, and the watchdog with it.
    assert text.isascii()
    assert len(text) <= _MOST_BYTES
    return text


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)
