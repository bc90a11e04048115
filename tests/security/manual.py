"""What docs/operate/security.md tells an operator to allow."""

import re
from pathlib import Path

_PAGE = (Path(__file__).resolve().parents[2] / "docs/operate/security.md").read_text("utf-8")
_ACL = re.compile(r"^\| (\w+) \| ([\w, ]+) \| (topic|group) `(.+?)` \|(.*)", re.MULTILINE)

ROLES_SQL, GRANTS_SQL = re.findall(r"```sql\n(.*?)```", _PAGE, re.DOTALL)


def acls(*roles, topic, group="", optional=False):
    found = [
        (operation, kind, name.replace("TOPIC", topic).replace("GROUP", group))
        for role, operations, kind, name, remark in _ACL.findall(_PAGE)
        if role in roles and (optional or "Optional" not in remark)
        for operation in operations.split(", ")
    ]
    assert found, f"The page lists no ACLs for {roles}."
    return found
