"""Runs `gapless` on the test's Spark, and kills itself just after a sink's first commit."""

import signal

from gapless.cli.main import main
from gapless.ops.runner import sinking
from tests.projector.pipeline.aimed import borrow_spark

open_destination = sinking.open_destination


def doomed(*arguments):
    destination = open_destination(*arguments)
    commit = destination.commit
    destination.commit = lambda *given: (commit(*given), signal.raise_signal(signal.SIGKILL))
    return destination


if __name__ == "__main__":
    sinking.open_destination = doomed
    borrow_spark()
    main()
