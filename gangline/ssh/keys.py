"""An attempt's SSH keys, which all follow from its one random seed."""

import hmac

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from gangline.protocol.ssh_orders import SshKeys


def keys_for(seed: str, rank: int) -> SshKeys:
    """Each rank has its own, so that a stock client's key says whose environment it wants."""
    public = _key(seed, "host").public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    return SshKeys(private_key=_private_text(seed, f"rank {rank}"), host_key=public.decode())


def private_host_key(seed: str) -> str:
    return _private_text(seed, "host")


def _private_text(seed: str, name: str) -> str:
    key = _key(seed, name)
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()


def _key(seed: str, name: str) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(hmac.digest(seed.encode(), name.encode(), "sha256"))
