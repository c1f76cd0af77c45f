"""Tokens and certificates for a server under test, made without any of Stepscope's code."""

import hashlib
import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path


class Tokens:
    """A file for --tokens."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[str, str] = {}
        self._save()

    def add(self, name: str, scopes: str, models: str = "*", secret: str = "") -> str:
        """Adds or changes a token, and returns its secret."""
        secret = secret or secrets.token_hex(32)
        digest = hashlib.sha256(secret.encode()).hexdigest()
        self._lines[name] = f"{name} {scopes} {models} sha256:{digest}\n"
        self._save()
        return secret

    def revoke(self, name: str) -> None:
        del self._lines[name]
        self._save()

    def _save(self) -> None:
        self.path.write_text("".join(self._lines.values()))


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path


class Authority:
    """A certificate authority, whose files go in `folder`."""

    def __init__(self, folder: Path, name: str, parent: "Authority | None" = None) -> None:
        self._folder = folder
        signer = parent._signer if parent else ()
        self._own = self._make(name, "digitalSignature,keyCertSign", *signer)
        self._signer: tuple[str | Path, ...] = (
            "-CA",
            self._own.certificate,
            "-CAkey",
            self._own.key,
        )
        self.certificate = self._own.certificate

    def issue(self, name: str, hosts: str = "IP:127.0.0.1,DNS:localhost") -> Identity:
        """Makes, or replaces, the files called `name`."""
        extensions = ("-addext", f"subjectAltName={hosts}", "-addext", "basicConstraints=CA:FALSE")
        return self._make(name, "digitalSignature", *self._signer, *extensions)

    def _make(self, name: str, uses: str, *flags: str | Path) -> Identity:
        made = Identity(self._folder / f"{name}.pem", self._folder / f"{name}.key")
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc")
        usage = ("-addext", f"keyUsage={uses}")
        files = ("-out", made.certificate, "-keyout", made.key)
        subprocess.run(
            ["openssl", "req", "-x509", "-subj", f"/CN={name}", *key, *usage, *files, *flags],
            check=True,
            capture_output=True,
        )
        return made
