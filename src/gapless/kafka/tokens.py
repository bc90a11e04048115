"""Loads the function that `oauth_cb` names in `[kafka]`, which gives OAUTHBEARER its tokens."""

import logging
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location

from gapless.errors import InvalidInput

SETTING = "oauth_cb"
_log = logging.getLogger(__name__)


@cache
def callback(name: str) -> Callable[[str | None], object]:
    """`name` is FILE.py:FUNCTION. An exception is named by its type, as it may hold a secret."""
    file, _, attribute = name.rpartition(":")
    spec = spec_from_file_location("_gapless_tokens", file)
    if not (spec and spec.loader):
        raise InvalidInput(f'[kafka] {SETTING} must name a function, as in "tokens.py:token".')
    module = sys.modules[spec.name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        cause = error if isinstance(error, ImportError) else type(error).__name__
        raise InvalidInput(
            f"[kafka] {SETTING} names {file}, which cannot be imported ({cause}). Correct it."
        ) from None
    if not callable(function := getattr(module, attribute, None)):
        raise InvalidInput(f"[kafka] {SETTING}: {file} has no function {attribute!r}. Define it.")

    def token(config: str | None) -> object:
        try:
            return function(config)
        except Exception as error:  # which confluent-kafka reports to nobody
            _log.warning("[kafka] %s has raised %s.", SETTING, type(error).__name__)
            raise

    return token
