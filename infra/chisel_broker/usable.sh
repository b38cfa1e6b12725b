# Run by a new droplet's watchdog: could a user work here? It exits 0 for yes, 1 for not yet and 3 for never,
# and prints why not. A lease costs nothing until this passes. $host_key is the key that the user will be told.
no() { echo "$2"; exit "$1"; }
has() { command -v "$1" >/dev/null; }

if has cloud-init; then
  said=$(cloud-init status 2>/dev/null)
  code=$?
  case $said in
    *running* | *"not run"* | *"not started"*) no 1 "Waiting for cloud-init to finish" ;;
    *"status: error"*) no 3 "cloud-init failed" ;;
  esac
  # 2 means that it finished despite errors.
  [ $code = 0 ] || [ $code = 2 ] || no 3 "cloud-init failed"
fi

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
