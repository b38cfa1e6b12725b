"""New SSH keys, in the form that OpenSSH, paramiko and cloud-init all read."""

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


def generate() -> tuple[str, str]:
    """The private key's file, and the public key's line."""
    private = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    return private.decode(), public_line(private)


def public_line(private: bytes) -> str:
    """Raises ValueError if that is no key."""
    public = serialization.load_ssh_private_key(private, None).public_key()
    return public.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
