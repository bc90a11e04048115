"""Reads the installed librdkafka's effective settings, which confluent-kafka cannot show."""

import ctypes
from collections.abc import Mapping
from ctypes import POINTER, byref, c_char_p, c_size_t, c_void_p
from functools import cache

from confluent_kafka import cimpl

from gapless.errors import InvalidInput

_ROLES = {"producer": 0, "consumer": 1}
_POINTERS = ("conf_new", "new", "conf", "default_topic_conf_dup")


def effective(role: str, given: Mapping[str, str]) -> dict[str, str]:
    """The settings of a real client with no servers, so that one's effect on another shows."""
    library, error = _library(), ctypes.create_string_buffer(512)
    conf = c_void_p(library.rd_kafka_conf_new())
    refused = any(
        library.rd_kafka_conf_set(conf, name.encode(), text.encode(), error, c_size_t(len(error)))
        for name, text in {**given, "log_level": "0"}.items()
    )
    client = c_void_p(
        None if refused else library.rd_kafka_new(_ROLES[role], conf, error, c_size_t(len(error)))
    )
    if not client:
        library.rd_kafka_conf_destroy(conf)  # otherwise the client owns it
        raise InvalidInput(f"[kafka] in gapless.toml: {error.value.decode()}.")
    topic = c_void_p(library.rd_kafka_default_topic_conf_dup(client))
    try:
        # Where both have a name, the topic's value is "inherit" or is the legacy consumer's.
        return _dump("topic_conf", topic) | _dump("conf", c_void_p(library.rd_kafka_conf(client)))
    finally:
        library.rd_kafka_topic_conf_destroy(topic)
        library.rd_kafka_destroy(client)


def _dump(kind: str, conf: c_void_p) -> dict[str, str]:
    count = c_size_t()
    words = getattr(_library(), f"rd_kafka_{kind}_dump")(conf, byref(count))
    texts = [(words[index] or b"").decode() for index in range(count.value)]
    _library().rd_kafka_conf_dump_free(words, count)
    pairs = zip(texts[::2], texts[1::2], strict=True)
    return {name: text for name, text in pairs if not text.startswith("0x")}  # callbacks


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(cimpl.__file__)  # symbols are found in what it links to
    for name in _POINTERS:
        getattr(library, f"rd_kafka_{name}").restype = c_void_p
    library.rd_kafka_conf_dump.restype = POINTER(c_char_p)
    library.rd_kafka_topic_conf_dump.restype = POINTER(c_char_p)
    return library
