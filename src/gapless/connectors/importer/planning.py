"""Between the two passes: the log's columns are settled, and checked against what it stores."""

from gapless.connectors.importer.drafts import Roles
from gapless.connectors.importer.inference import Inference
from gapless.connectors.importer.options import ImportOptions
from gapless.connectors.importer.passes import ImportPlan
from gapless.connectors.importer.styles import Styles
from gapless.connectors.importer.survey import Profile
from gapless.errors import InvalidInput
from gapless.schema import log_schema, widening
from gapless.schema.types import Columns, StructType


def plan(
    root: Profile,
    delimiter: str | None,
    options: ImportOptions,
    saved: Columns | None,
    *,
    is_empty: bool,
) -> ImportPlan:
    """`is_empty` tells whether the log is without events."""
    roles, styles = Roles.find(root, options), Styles(root, delimiter)
    overrides = {root.find(name, "--column"): of for name, of in options.columns.items()}
    inference = Inference(styles, overrides, roles.names)
    row_type = inference.row_type(root, None if saved is None else StructType(saved))
    fix = "Give yours another name, with --rename {name}=source{name}."
    log_schema.check_reserved(row_type.fields, fix)
    log_schema.check_names(row_type.fields)
    if not is_empty:
        _check_stored_events_fit(row_type.fields, saved or {})
    return ImportPlan(options, root, row_type, roles, styles, tuple(inference.notes))


def _check_stored_events_fit(columns: Columns, saved: Columns) -> None:
    for name, old in saved.items():
        if not widening.holds(columns[name], old):
            raise InvalidInput(
                f"Column {name!r} is stored as {old}, and those events may not fit "
                f"{columns[name]}. Leave out its --column, or import into a new log."
            )
