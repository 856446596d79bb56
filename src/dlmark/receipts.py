"""Signed receipts of a verdict. docs/format.md specifies them."""

import base64
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rfc8785
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from dlmark.core.files import replacing, write_private
from dlmark.errors import DlmarkError, KeyFileError, first_line

FORMAT, VERSION = "dlmark-receipt", 1
_PEM = serialization.Encoding.PEM
_PUBLIC = b"-----BEGIN PUBLIC KEY-----"
_MOST_FILE_BYTES = 2**20

Receipt = dict[str, Any]


class ReceiptError(DlmarkError):
    """A receipt is not valid for this content and this public key."""


class Signer:
    """An Ed25519 key, which has nothing to do with any watermark's secret.

    Its file holds the private key and then the public keys of those before it.
    """

    def __init__(
        self, key: Ed25519PrivateKey | None = None, earlier: Sequence[Ed25519PublicKey] = ()
    ) -> None:
        self._key, self._earlier = key or Ed25519PrivateKey.generate(), earlier
        public = self._key.public_key()
        self.id, self.public_pem = id_of(public), _pem(public)
        self.all_public_pem = _labelled([public, *earlier])

    @classmethod
    def from_file(cls, path: Path) -> "Signer":
        """Reads the key, and makes one first if the file is not there."""
        if not path.exists():
            write_private(path, cls()._stored(), exist_ok=True)  # another replica may be first
        return cls.read(path)

    @classmethod
    def read(cls, path: Path) -> "Signer":
        try:
            with path.open("rb") as file:
                pem = file.read(_MOST_FILE_BYTES)
            key = serialization.load_pem_private_key(pem, None)
        except OSError as error:
            raise KeyFileError(f"cannot read the signing key {path}: {first_line(error)}") from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise KeyFileError(f"{path} is not an unencrypted Ed25519 private key in PEM form")
        return cls(key, _public_keys(pem, f"an earlier key in {path}"))

    @classmethod
    def rotate(cls, path: Path, *, revoke: bool = False) -> "Signer":
        """Put a new key into the file. Of the old one, the public half stays unless revoked."""
        with replacing(path, is_new_secret=True) as replace:
            old = cls.read(path)
            new = cls(None, [*([] if revoke else [old._key.public_key()]), *old._earlier])
            replace(new._stored())
        return new

    def sign(self, fields: dict[str, Any]) -> Receipt:
        receipt = {"format": FORMAT, "version": VERSION, **fields, "signing_key": self.id}
        return {
            **receipt,
            "signature": base64.b64encode(self._key.sign(rfc8785.dumps(receipt))).decode(),
        }

    def _stored(self) -> bytes:
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return self._key.private_bytes(_PEM, *plain) + _labelled(self._earlier)


def id_of(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def load_public_keys(pem: bytes, source: str = "the public key") -> list[Ed25519PublicKey]:
    """One or several, end to end."""
    if not (keys := _public_keys(pem, source)):
        raise _not_public(source)
    return keys


def verify(saved: bytes, content: bytes, public_keys: Sequence[Ed25519PublicKey]) -> list[Receipt]:
    """The signed fields of each receipt, if these keys signed them all for this content."""
    digest = hashlib.sha256(content).hexdigest()
    return [_checked(receipt, content, digest, public_keys) for receipt in _parse(saved)]


def _pem(key: Ed25519PublicKey) -> bytes:
    return key.public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def _labelled(keys: Sequence[Ed25519PublicKey]) -> bytes:
    return b"".join(f"Signing key {id_of(key)}\n".encode() + _pem(key) for key in keys)


def _public_keys(pem: bytes, source: str) -> list[Ed25519PublicKey]:
    keys = []
    for block in pem.split(_PUBLIC)[1:]:
        try:
            key = serialization.load_pem_public_key(_PUBLIC + block)
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PublicKey):
            raise _not_public(source)
        keys.append(key)
    return keys


def _not_public(source: str) -> KeyFileError:
    return KeyFileError(f"{source} is not an Ed25519 public key in PEM form")


def _checked(
    receipt: Receipt, content: bytes, digest: str, public_keys: Sequence[Ed25519PublicKey]
) -> Receipt:
    signature, named = receipt.pop("signature", None), receipt.get("signing_key")
    # An early receipt names no signing key.
    if not (keys := [key for key in public_keys if named in (None, id_of(key))]):
        raise ReceiptError(
            f"the receipt was changed, or another key signed it: it names {str(named)[:16]!r}, "
            "which is not among the public keys; the operator's /v1/public-keys has earlier ones"
        )
    if not any(_has_signed(key, signature, receipt) for key in keys):
        raise ReceiptError(
            "the signature does not match: the receipt was changed, or another key signed it"
        )
    if digest != receipt["sha256"]:
        raise ReceiptError(
            "the receipt is genuine, but is for other "
            f"content{_near_miss(content, receipt['sha256'])}"
        )
    return receipt


def _has_signed(key: Ed25519PublicKey, signature: Any, receipt: Receipt) -> bool:
    try:
        key.verify(base64.b64decode(signature, validate=True), rfc8785.dumps(receipt))
    except (InvalidSignature, TypeError, ValueError):
        return False
    return True


def _parse(saved: bytes) -> list[Receipt]:
    """One receipt, a list of them, or the service's whole answer."""
    try:
        value = json.loads(saved, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, dict) and isinstance(results := value.get("results"), list):
        value = [
            result for result in results if not (isinstance(result, dict) and "error" in result)
        ]
    answers = value if isinstance(value, list) and value else [value]
    receipts: list[Any] = [
        one.get("receipt", one) if isinstance(one, dict) else None for one in answers
    ]
    for receipt in receipts:
        if not isinstance(receipt, dict) or receipt.get("format") != FORMAT:
            raise ReceiptError("the file is not a dlmark receipt")
        if receipt.get("version") != VERSION:
            raise ReceiptError(
                "the receipt has a format that this dlmark does not read; upgrade dlmark"
            )
    return receipts


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated field could show a reader one verdict while another is verified."""
    if len(fields := dict(pairs)) != len(pairs):
        raise ReceiptError("the receipt repeats a field, so it was changed")
    return fields


def _near_miss(content: bytes, digest: str) -> str:
    plain = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    forms = (
        form
        for text in (plain, plain.rstrip(b"\n"), plain + b"\n")
        for form in (text, text.replace(b"\n", b"\r\n"))
    )
    if any(hashlib.sha256(form).hexdigest() == digest for form in forms):
        return (
            ", which differs from this file only in line endings, a last line break or a "
            "byte-order mark"
        )
    return ""
