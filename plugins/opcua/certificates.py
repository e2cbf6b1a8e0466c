"""The gateway's own certificate, made once, and those that the config names."""

import os
import socket
import tempfile
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from umhpy.plugin import LinkError

PUBLIC_FILE = "client.der"
_PRIVATE_FILE = "client.pem"
_PEM, _DER = serialization.Encoding.PEM, serialization.Encoding.DER
# A PLC's clock is often far behind, and nobody renews a certificate on a machine that works.
_VALID_FROM = datetime(2000, 1, 1, tzinfo=UTC)
_VALID_FOR = timedelta(days=20 * 365)


class Identity(NamedTuple):
    certificate: x509.Certificate
    key: rsa.RSAPrivateKey

    @property
    def der(self) -> bytes:
        return self.certificate.public_bytes(_DER)

    @property
    def uri(self) -> str | None:
        for extension in self.certificate.extensions:
            if isinstance(names := extension.value, x509.SubjectAlternativeName):
                return next(iter(names.get_values_for_type(x509.UniformResourceIdentifier)), None)
        return None


def load(certificate_file: Path, key_file: Path) -> Identity:
    """Unusable files raise LinkError, which is retried, since fixing them changes no config."""
    path = certificate_file
    try:
        data = path.read_bytes()
        if b"-----BEGIN" in data:
            certificate = x509.load_pem_x509_certificate(data)
        else:
            certificate = x509.load_der_x509_certificate(data)
        path = key_file
        data = path.read_bytes()
        pem = b"-----BEGIN" in data
        load_key = serialization.load_pem_private_key if pem else serialization.load_der_private_key
        key = load_key(data, None)
    except OSError as error:
        raise LinkError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise LinkError(
            f"{path} must hold a certificate or key in PEM or DER form, without a passphrase"
        ) from None
    if not isinstance(key, rsa.RSAPrivateKey) or key.public_key() != certificate.public_key():
        raise LinkError(f"{key_file} must hold the RSA key of the certificate {certificate_file}")
    return Identity(certificate, key)


def own(folder: Path) -> Identity:
    """Key and certificate are one file, so that racing processes and crashes leave a whole pair."""
    private, public = folder / _PRIVATE_FILE, folder / PUBLIC_FILE
    try:
        if not private.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _write(private, _generate(), replace=False)
        identity = load(private, private)
        if not public.exists() or public.read_bytes() != identity.der:
            _write(public, identity.der, replace=True)
    except OSError as error:
        raise LinkError(f"cannot keep a certificate in {folder}: {error.strerror}") from None
    if not identity.uri:
        raise LinkError(f"the certificate in {private} needs a URI as a subject alternative name")
    return identity


def _write(path: Path, data: bytes, *, replace: bool) -> None:
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".new-")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        if replace:
            draft.replace(path)
        else:
            path.hardlink_to(draft)
    except FileExistsError:
        pass
    finally:
        draft.unlink(missing_ok=True)


def _generate() -> bytes:
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    host = socket.gethostname().encode("ascii", "ignore").decode() or "localhost"
    name = x509.Name(
        [
            x509.NameAttribute(NameOID.COMMON_NAME, f"umhpy@{host}"[:64]),
            x509.NameAttribute(NameOID.ORGANIZATION_NAME, "umhpy"),
        ]
    )
    uri = x509.UniformResourceIdentifier(f"urn:umhpy:{uuid.uuid4()}")
    # What OPC 10000-6, section 6.2.2, asks of a self-signed application certificate.
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=True,
        key_encipherment=True,
        data_encipherment=True,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    purposes = [ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH]
    public = key.public_key()
    # A gateway without a battery may start in 1970.
    until = max(datetime.now(UTC), datetime(2026, 1, 1, tzinfo=UTC)) + _VALID_FOR
    certificate = (
        x509.CertificateBuilder(name, name, public, x509.random_serial_number(), _VALID_FROM, until)
        .add_extension(x509.SubjectAlternativeName([uri, x509.DNSName(host)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(public), critical=False)
        .sign(key, hashes.SHA256())
    )
    plain = serialization.NoEncryption()
    return certificate.public_bytes(_PEM) + key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, plain
    )
