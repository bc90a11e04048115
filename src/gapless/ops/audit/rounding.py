"""Decides when an audit counts two values as equal."""

TOLERANCE = 1e-9
"""Sums of floats depend on their order, so floats agree within this, relative or absolute."""


def agree(left: str, right: str, kind: str) -> str:
    """Return a Spark SQL test that is never null. An infinity or a NaN equals only itself."""
    if kind not in ("float", "double"):
        return f"{left} <=> {right}"
    gap, size = f"abs({left} - {right})", f"greatest(1, least(abs({left}), abs({right})))"
    is_close = f"{gap} < double('Infinity') AND {gap} <= {TOLERANCE} * {size}"
    return f"({left} <=> {right} OR ({is_close}) IS TRUE)"
