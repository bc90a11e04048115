"""`gapless jars`."""

from gapless.cli.app import DEVELOP, app, out


@app.command(
    rich_help_panel=DEVELOP,
    epilog='Example: spark-submit --jars "$(gapless jars)" "$(which gapless-spark.py)" run',
)
def jars() -> None:
    """Print the JVM libraries that Spark needs, for spark-submit."""
    from gapless.core.jvm.jars import fetch

    out.print(",".join(jar.as_uri() for jar in fetch("spark")))
