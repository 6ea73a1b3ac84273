"""asyncssh, and the settings that both ends give it."""

import warnings
from typing import Any

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Its import makes cryptography warn of old algorithms.
    import asyncssh

__all__ = ["SETTINGS", "asyncssh"]

SETTINGS: dict[str, Any] = {
    "config": None,  # It would read ~/.ssh/config.
    "gss_host": None,
    "x509_trusted_certs": None,
    "x509_trusted_cert_paths": None,  # It would look in ~/.ssh, which may be another user's.
    "encoding": None,
    "compression_algs": None,
    # The fastest where the processor has AES instructions, and then one that every client has.
    "encryption_algs": ["aes128-gcm@openssh.com", "aes128-ctr"],
    # A peer that has vanished is noticed within a minute.
    "keepalive_interval": 15,
    "keepalive_count_max": 3,
}
