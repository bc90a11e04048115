"""`gapless ui`."""

import os
from contextlib import suppress
from typing import Annotated

import typer

from gapless.cli.app import OPERATE, app, err, open_project, out
from gapless.core.settings.monitoring import parse_address


@app.command(rich_help_panel=OPERATE, epilog="Example: gapless ui --listen 8080")
def ui(
    listen: Annotated[
        str,
        typer.Option(
            metavar="PORT",
            help="On loopback; 0 takes any. Or HOST:PORT, with a token in GAPLESS_UI_TOKEN.",
        ),
    ] = "4275",
) -> None:
    """Serve a live, read-only page: the flow, lag, holds, heals, findings and streams."""
    from gapless.ops.ui.access import TOKEN_VARIABLE, Access
    from gapless.ops.ui.board import Board
    from gapless.ops.ui.server import Server

    host, port = parse_address(listen)
    access = Access(host, os.environ.get(TOKEN_VARIABLE) or None)
    with open_project() as project, suppress(KeyboardInterrupt):
        board = Board(project)
        with Server(access, port, board.routes) as server, board:
            out.print(f"{server.url}/")
            asks = f" It asks for the token in {TOKEN_VARIABLE}." * bool(access.token)
            err.print(f"Open that in a browser.{asks} Ctrl-C stops it.")
            server.serve_forever()
