"""A Solana key as TLS wants it. A validator reads only the public key of a certificate."""

from solders.keypair import Keypair

_INTEGER, _BITS, _OCTETS, _OID, _UTC_TIME, _TIME = 0x02, 0x03, 0x04, 0x06, 0x17, 0x18
_SEQUENCE, _VERSION = 0x30, 0xA0


def _der(tag: int, *parts: bytes) -> bytes:
    """One ASN.1 value of less than 256 bytes."""
    body = b"".join(parts)
    return bytes([tag, len(body)] if len(body) < 0x80 else [tag, 0x81, len(body)]) + body


_ED25519 = _der(_SEQUENCE, _der(_OID, bytes([43, 101, 112])))


def private_key_der(key: Keypair) -> bytes:
    """PKCS #8, as in RFC 8410."""
    seed = _der(_OCTETS, bytes(key)[:32])
    return _der(_SEQUENCE, _der(_INTEGER, b"\0"), _ED25519, _der(_OCTETS, seed))


def certificate_der(key: Keypair) -> bytes:
    """X.509 version 3, self-signed, with no names and no end."""
    nobody = _der(_SEQUENCE)
    body = _der(
        _SEQUENCE,
        _der(_VERSION, _der(_INTEGER, b"\2")),
        _der(_INTEGER, b"\1"),  # the serial number
        _ED25519,
        nobody,
        _der(_SEQUENCE, _der(_UTC_TIME, b"700101000000Z"), _der(_TIME, b"99991231235959Z")),
        nobody,
        _der(_SEQUENCE, _ED25519, _der(_BITS, b"\0", bytes(key.pubkey()))),
    )
    return _der(_SEQUENCE, body, _ED25519, _der(_BITS, b"\0", bytes(key.sign_message(body))))
