"""TLS contexts that accept the same certificates on every version of Python."""

import ssl


def client_context(authorities: str | None = None) -> ssl.SSLContext:
    """A context that trusts the certificates of this PEM file, or else the system's."""
    return without_strictness(ssl.create_default_context(cafile=authorities))


def without_strictness(context: ssl.SSLContext) -> ssl.SSLContext:
    """Python 3.13 began to refuse an authority without keyUsage, as `openssl req -x509` makes it.

    Java, libpq and librdkafka accept one. The chain, the dates and the name are still verified.
    """
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
