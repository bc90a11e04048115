"""How the driver's JVM sizes its heap, so that its memory follows live data and not garbage."""

import re
from collections.abc import Mapping

from gapless.errors import InvalidInput

_CHOSEN_BY_USER = re.compile(r"-XX:\+Use\w+GC\b|-Xm[sn]")
_UNITS = "kmgt"


def options(settings: Mapping[str, str]) -> list[str]:
    """The heap's options. A small one grows by slow full GCs, and a full one hoards buffers."""
    memory = settings["spark.driver.memory"]
    if not (size := re.fullmatch(rf"([1-9][0-9]*)([{_UNITS}])", memory.lower())):
        raise InvalidInput(
            f'[spark] spark.driver.memory is {memory!r}. Give a size, such as "512m" or "4g".'
        )
    if _CHOSEN_BY_USER.search(settings.get("spark.driver.extraJavaOptions", "")):
        return []
    kibibytes = int(size[1]) * 1024 ** _UNITS.index(size[2])
    young, first = f"-Xmn{kibibytes // 3}k", f"-Xms{kibibytes // 2}k"
    return ["-XX:+UseParallelGC", young, first, "-XX:MaxHeapFreeRatio=60"]
