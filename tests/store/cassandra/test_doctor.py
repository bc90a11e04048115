import tomli_w

from gapless.ops import doctor
from gapless.tables.context import ProjectContext


def test_the_doctor_finds_a_periodic_commit_log_and_makes_no_keyspace(cassandra, tmp_path):
    url = cassandra.new_keyspace()
    (tmp_path / "gapless.toml").write_text(tomli_w.dumps({"store": {"url": url}}))
    with ProjectContext(tmp_path) as project:
        [finding] = doctor.examine(project, with_jvm=False).findings
    assert (finding.id, finding.severity) == ("cassandra-commitlog-sync", "risk")
    assert finding.subject == f"[store] Cassandra node {cassandra.address}"
    keyspaces = cassandra.cql("SELECT keyspace_name FROM system_schema.keyspaces")
    assert url.rpartition("/")[2] not in {name for (name,) in keyspaces}
