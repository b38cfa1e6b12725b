# Run by a new droplet's watchdog: could a user work here? It exits 0 for yes and 1 for not yet,
# and prints why not. A lease costs nothing until this passes. $host_key is the key that the user will be told.
no() { echo "$2"; exit "$1"; }
has() { command -v "$1" >/dev/null; }

ssh="${CHISEL_SYSROOT-}/etc/ssh"
if grep -qs '^[^#]*ForceCommand.*get your droplet ready' "$ssh/sshd_config" "$ssh"/sshd_config.d/*.conf; then
  no 1 "The image is setting itself up, and keeps logins out until it is done"
fi

if has ssh-keyscan; then
  case $(ssh-keyscan -T 10 -t ed25519 127.0.0.1 2>/dev/null) in
    *"$host_key"*) ;;
    *) no 1 "Waiting for SSH to answer with the pinned host key" ;;
  esac
fi

if has nvidia-smi; then
  nvidia-smi --query-gpu=uuid,name,compute_cap,memory.total,driver_version --format=csv,noheader >/dev/null 2>&1 ||
    no 1 "Waiting for the GPU's driver"
  exit 0
fi
for tool in "$(command -v rocminfo)" "${CHISEL_SYSROOT-}"/opt/rocm/bin/rocminfo "${CHISEL_SYSROOT-}"/opt/rocm/core-*/bin/rocminfo; do
  if [ -x "$tool" ]; then
    "$tool" 2>/dev/null | grep -q 'Device Type: *GPU' || no 1 "Waiting for the GPU's driver"
    exit 0
  fi
done

# The image shows no GPU tool so far, and cloud-init may still bring one. Its errors are the image's, and not ours.
if has cloud-init; then
  case $(cloud-init status 2>/dev/null) in
    *running* | *"not run"* | *"not started"*) no 1 "Waiting for cloud-init to finish" ;;
  esac
fi
