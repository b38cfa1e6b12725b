"""The machine behind a droplet as a QEMU guest: real cloud-init, systemd, sshd and apt, and the order's own user_data.

The guest is sealed. One port of the host's loopback leads to its sshd, and it reaches only the loopback servers that
its user_data names. Its metadata address is the simulator's. build_guest.sh makes its disk.
"""

import json
import re
import subprocess

import yaml

from support import write
from support.laptop import STANDINS
from support.sockets import reserve_port


class Guest:
    def __init__(self, droplet, image, vendor_data):
        self.droplet, self._image = droplet, image
        self.root = droplet.cloud.folder / str(droplet.id)
        self._port, self._qemu = reserve_port(), None
        # It has no GPU, so stand-ins for NVIDIA's tools come with the image's own set-up.
        tools = {"nvidia-smi": "#!/usr/bin/python3\n" + (STANDINS / "nvidia_smi.py").read_text(), "nvcc": "#!/bin/sh\n"}
        files = [{"path": f"/usr/bin/{name}", "permissions": "0755", "content": text} for name, text in tools.items()]
        vendor_data = {**vendor_data, "write_files": files + vendor_data.get("write_files", [])}
        metadata = {"instance-id": str(droplet.id), "local-hostname": droplet.name, "public-keys": droplet.public_keys}
        seed = {"meta-data": json.dumps(metadata), "user-data": droplet.order["user_data"]}
        write(self.root / "seed", {**seed, "vendor-data": "#cloud-config\n" + yaml.dump(vendor_data)})

    @property
    def console(self):
        return (self.root / "console").read_text(errors="replace")

    def run(self, ended):
        """Until the droplet is deleted."""
        with (self.root / "console").open("wb") as console:
            self._qemu = subprocess.Popen(self._command(), stdin=subprocess.DEVNULL, stdout=console, stderr=console)
        try:
            self.droplet.cloud.route(self.droplet.address, self._port)
            ended.wait()
        finally:
            self.power_off()

    def _command(self):
        cloud = self.droplet.cloud
        ports = set(re.findall(r"http://127\.0\.0\.1:(\d+)", cloud.url + self.droplet.order["user_data"]))
        network = ["user", "model=virtio-net-pci", "restrict=on", f"hostfwd=tcp:127.0.0.1:{self._port}-:22"]
        network += [f"guestfwd=tcp:10.0.2.100:{port}-cmd:socat STDIO TCP:127.0.0.1:{port}" for port in ports]
        kernel = ["root=/dev/vda", "rw", "console=ttyS0", "mitigations=off", "systemd.journald.forward_to_console=1"]
        kernel += [f"systemd.setenv=CHISEL_METADATA_URL={cloud.url}/machines/{self.droplet.id}/metadata/v1.json"]
        kernel += [f"systemd.wants=forward@{port}.socket" for port in ports]
        return [
            *("qemu-system-x86_64", "-accel", "tcg", "-m", "1024", "-nodefaults", "-display", "none"),
            *("-serial", "stdio", "-device", "virtio-rng-pci", "-nic", ",".join(network)),
            *("-kernel", self._image / "kernel", "-initrd", self._image / "initrd", "-append", " ".join(kernel)),
            *("-drive", f"if=virtio,format=raw,snapshot=on,file={self._image / 'disk'}"),
            *("-drive", f"if=virtio,driver=vvfat,readonly=on,label=CIDATA,dir={self.root / 'seed'}"),
        ]

    def power_off(self):
        self.droplet.cloud.route(self.droplet.address, None)
        self._qemu.kill()
        self._qemu.wait()

    def runs_a_program(self):
        """That cannot be seen from outside a guest."""
        return
