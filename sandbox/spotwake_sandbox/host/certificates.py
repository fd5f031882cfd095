"""A throwaway certificate authority signs the certificate of the sandbox's loopback servers."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

_PEM = serialization.Encoding.PEM


def write_certificates(folder: Path) -> None:
    """Write ca.crt, tls.crt and tls.key. The authority's own key is never stored."""
    authority, server = (rsa.generate_private_key(65537, 2048) for _ in range(2))
    issuer = x509.Name.from_rfc4514_string("CN=spotwake sandbox")

    def sign(name: x509.Name, key: rsa.RSAPrivateKey, *extensions: x509.ExtensionType) -> bytes:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer,
            name,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(hours=1),
            now + timedelta(days=90),
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(authority, hashes.SHA256()).public_bytes(_PEM)

    signs_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)  # type: ignore[call-arg]
    names = [
        x509.DNSName("localhost"),
        x509.DNSName("*.servicebus.localhost"),
        x509.IPAddress(ipaddress.ip_address("127.0.0.1")),
    ]
    uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    localhost = x509.Name.from_rfc4514_string("CN=localhost")
    (folder / "ca.crt").write_bytes(
        sign(issuer, authority, x509.BasicConstraints(True, 0), signs_certificates)
    )
    (folder / "tls.crt").write_bytes(
        sign(localhost, server, x509.SubjectAlternativeName(names), uses)
    )
    (folder / "tls.key").write_bytes(
        server.private_bytes(
            _PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
    )
