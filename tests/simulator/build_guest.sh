#!/usr/bin/env bash
# Builds the disk, kernel and initrd that tests/simulator/guest.py boots, in the folder given. Run it as root.
set -euo pipefail
mkdir -p "$1"
folder=$(realpath "$1")
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

packages=systemd-sysv,udev,dbus,cloud-init,openssh-server,python3,linux-image-cloud-amd64,ifupdown,isc-dhcp-client
mmdebstrap --quiet --variant=minbase --architectures=amd64 --include=$packages \
  --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
  --customize-hook='chroot "$1" sh -c "mkdir /srv/apt && cd /srv/apt && apt-get -qq download ninja-build"' \
  bookworm "$root"
cd "$root"

# The guest has no network, so apt gets a repository on its disk, with one real package.
package=$(cd srv/apt && echo *.deb)
{
  dpkg-deb --field "srv/apt/$package"
  echo "Filename: ./$package"
  echo "Size: $(stat -c %s "srv/apt/$package")"
  echo "SHA256: $(sha256sum <"srv/apt/$package" | cut -d ' ' -f 1)"
} >srv/apt/Packages
echo 'deb [trusted=yes] file:/srv/apt ./' >etc/apt/sources.list

cat >etc/cloud/cloud.cfg.d/99-guest.cfg <<'END'
datasource_list: [NoCloud]
disable_root: false
users: []
locale: false
apt: {preserve_sources_list: true}
END

# forward@PORT.socket brings a port of the host's loopback to the guest's, through QEMU's guestfwd.
cat >etc/systemd/system/forward@.socket <<'END'
[Socket]
ListenStream=127.0.0.1:%i
FreeBind=yes
END
cat >etc/systemd/system/forward@.service <<'END'
[Service]
ExecStart=/lib/systemd/systemd-socket-proxyd 10.0.2.100:%i
END
echo '/dev/vda / ext4 defaults 0 0' >etc/fstab
rm -f etc/resolv.conf etc/hostname etc/ssh/ssh_host_*

cp boot/vmlinuz-* "$folder/kernel"
cp boot/initrd.img-* "$folder/initrd"
mke2fs -q -F -t ext4 -d "$root" "$folder/disk.draft" 2G
mv "$folder/disk.draft" "$folder/disk"
