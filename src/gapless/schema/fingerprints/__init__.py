"""Fingerprints users' Python code, with hashes that change when the code does and only then."""

from gapless.schema.fingerprints.fingerprint import Fingerprint, digest
from gapless.schema.fingerprints.reach import Code, as_imported, code_of

__all__ = ["Code", "Fingerprint", "as_imported", "code_of", "digest"]
