"""A Delta sink on an S3 server, and the errors that S3 gives."""

from collections import Counter
from uuid import uuid4

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from gapless.connectors.sinks import delta
from gapless.connectors.sinks.delta import DeltaFolder
from gapless.errors import Denied, GaplessError, InvalidInput, Superseded, Unavailable
from tests.connectors.sinks.kit import Lake, declare_sink
from tests.connectors.sinks.s3 import seaweedfs
from tests.connectors.sinks.s3_proxy import ECHOED, proxied

extended = pytest.mark.extended


class Ids:
    """Stands for a DataFrame where no key repeats, and so Spark has nothing to do."""

    def __init__(self, *ids):
        self.toArrow = lambda: pa.table({"id": pa.array(ids, pa.int64())})


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def s3(s3_port, tmp_path, monkeypatch):
    with proxied(tmp_path, s3_port, monkeypatch) as proxy:
        yield proxy


def new_url(bucket="documented"):
    return f"s3://{bucket}/{uuid4().hex}"


def test_a_refusal_is_named_and_is_no_outage(tmp_path, monkeypatch):
    with proxied(tmp_path, 0, monkeypatch) as proxy:
        for status, code, kind, fix in (
            (403, "AccessDenied", Denied, "to get, put and delete"),
            (403, "InvalidAccessKeyId", Denied, "Check the credentials"),
            (400, "ExpiredToken", Denied, "Renew the credentials"),
            (404, "NoSuchBucket", InvalidInput, "Create the bucket"),
        ):
            proxy.refuse(".", status, code)
            with pytest.raises(kind, match=f"{status} {code}.*{fix}") as raised:
                DeltaFolder(new_url()).load()
            assert ECHOED not in str(raised.value)


def test_a_commit_reads_the_keys_only_after_another_writer(lake, monkeypatch):
    folder, scans, scan, known = DeltaFolder(str(lake.folder)), [], DeltaTable.scan, []
    monkeypatch.setattr(DeltaTable, "scan", lambda *a, **k: scans.append(1) or scan(*a, **k))
    monkeypatch.setattr(delta.frames, "matching", lambda _, keys, how: known.append(keys) or Ids())
    state = folder.load()
    for id in (1, 2, 3, 4, 1, 3):
        state = folder.commit(state, Ids(id), "id", "progress")
    assert len(scans) == 1

    write_deltalake(lake.folder, Ids(5).toArrow(), mode="append")
    lake.delete("id = 2")
    for id in (5, 2):
        state = folder.commit(state, Ids(id), "id", "progress")
    assert ([keys["id"].to_pylist() for keys in known], len(scans)) == ([[1], [3], [5]], 2)
    assert lake.rows("id") == Counter((id,) for id in range(1, 6))
    folder.close()


@extended
def test_a_sink_is_filled_audited_repaired_and_erased_in_with_the_documented_permissions(rig, s3):
    lake = Lake(new_url())
    lake.settings = {"url": f"delta+{lake.folder}"}
    rig.declare().append(("a", 1), ("b", 2), ("a", 1))
    declare_sink(rig, lake, dedupe_by="amount")
    assert rig.run() == []
    rig.append(("b", 2), ("b", 3))
    assert rig.run() == []
    wanted = Counter([(1,), (2,), (3,)])
    assert lake.rows("amount") == wanted

    lake.delete("amount = 2")
    report = rig.json("audit", "out", "--repair")
    assert report["before_repair"]["sinks"][0]["findings"] == {"missing": 1}
    assert (report["clean"], lake.rows("amount")) == (True, wanted)

    folder, version = DeltaFolder(lake.folder), DeltaTable(lake.folder).version()
    [first] = (each for each in lake.records() if each["amount"] == 1)
    folder.erase(folder.load(), [(first["_partition"], first["_position"])])
    assert lake.rows("amount") == Counter([(2,), (3,)])
    with pytest.raises(Exception, match=r"(?i)version|log"):
        DeltaTable(lake.folder, version=version)


@extended
def test_the_requests_of_a_commit_do_not_grow_with_the_table(s3):
    folder, counts = DeltaFolder(new_url()), []
    state = folder.load()
    for id in range(40):
        s3.requests()
        state = folder.commit(state, Ids(id), "id", "progress")
        gets = [each for each in s3.requests() if each.startswith("GET")]
        counts.append(len(gets))
        assert id < 2 or not [each for each in gets if "/part-" in each]
    assert sum(counts[30:]) < 1.2 * sum(counts[10:20]), counts
    folder.close()


@extended
@pytest.mark.parametrize(
    ("bucket", "kind", "words"),
    [
        ("no-put", Denied, "a PUT request got the answer 403 AccessDenied"),
        ("no-get", Denied, "a GET request got the answer 403 AccessDenied"),
        ("no-list", Denied, "403 AccessDenied. Allow its credentials to list"),
        ("no-delete", Denied, "403 AccessDenied"),
        ("absent", InvalidInput, "404 NoSuchBucket"),
    ],
)
def test_each_documented_permission_is_named_when_it_is_missing(s3, bucket, kind, words):
    folder = DeltaFolder(new_url(bucket))
    with pytest.raises(kind, match=words):
        folder.erase(folder.commit(folder.load(), Ids(1), None, "progress"), [])


@extended
@pytest.mark.parametrize("at", ["PUT.*parquet", "PUT.*json", "GET.*/part-"])
@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [(400, "ExpiredToken", Denied), (409, "ConditionalRequestConflict", Unavailable)],
)
def test_an_error_within_a_commit_is_named_and_loses_nothing(s3, at, status, code, kind):
    folder = DeltaFolder(url := new_url())
    state = folder.commit(folder.load(), Ids(1), "id", "first")
    s3.refuse(at, status, code)
    with pytest.raises(
        GaplessError, match=rf"answer {status} {code}|conflict \({status}"
    ) as raised:
        folder.commit(state, Ids(2), "id", "second")
    assert type(raised.value) is kind and ECHOED not in str(raised.value)
    s3.refuse()
    assert folder.load() == state
    folder.commit(state, Ids(2), "id", "second")
    assert Lake(url).rows("id") == Counter([(1,), (2,)])
    folder.close()


@extended
def test_the_server_fences_a_writer_that_is_overtaken_after_its_last_look(s3, monkeypatch):
    folder = DeltaFolder(url := new_url())
    before = folder.commit(folder.load(), Ids(1), None, "first")

    def overtaken(*arguments, **options):
        monkeypatch.setattr(delta, "write_deltalake", write_deltalake)
        folder.commit(before, Ids(2), None, "winner")
        write_deltalake(*arguments, **options)

    monkeypatch.setattr(delta, "write_deltalake", overtaken)
    with pytest.raises(Superseded):
        folder.commit(before, Ids(3), None, "loser")
    assert (Lake(url).rows("id"), folder.load().progress) == (Counter([(1,), (2,)]), "winner")
