"""One run of the doctor, which gathers facts about its subjects and passes them to the rules."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from gapless.errors import GaplessError, InvalidInput, counted, did_you_mean
from gapless.ops.doctor import rules
from gapless.ops.doctor.clients import record
from gapless.ops.doctor.clients.file import ClientFile
from gapless.ops.doctor.facts import Inventory, Outage, Subject
from gapless.ops.doctor.gather import inventory
from gapless.ops.doctor.gather.cluster import ClusterSurvey
from gapless.ops.doctor.gather.project import Holdings, holdings
from gapless.ops.doctor.gather.records import with_records
from gapless.ops.doctor.report import DoctorReport, Unchecked
from gapless.ops.doctor.rules.rule import short_list
from gapless.tables.context import ProjectContext

_ALWAYS = ("__consumer_offsets", "gapless.*")


class Examination:
    def __init__(self) -> None:
        self._inventory = Inventory({})
        self._subjects: list[Subject] = []
        self._checked: list[str] = []
        self._unchecked: list[Unchecked] = []

    def report(self) -> DoctorReport:
        return rules.judge([*self._subjects, self._inventory], self._checked, self._unchecked)

    def add_file(self, file: ClientFile) -> None:
        clients = file.clients()
        self._subjects += clients
        self._checked += [client.subject for client in clients]
        self._unchecked += file.unchecked()

    def add_cluster(self, kafka: Mapping[str, str], topics: Sequence[str] = ()) -> None:
        """Examine a cluster. `topics` are names or patterns with `*`, and none means all topics."""
        self._add_cluster(kafka, topics, () if topics else ["*"], Holdings(), is_local=False)

    def add_project(
        self, project: ProjectContext, topics: Sequence[str] = (), *, with_jvm: bool = True
    ) -> None:
        """Examine a project. The local Kafka is examined if it is running, and is never started."""
        found = holdings(project)
        clients = inventory.installed(project, self._unchecked, with_jvm=with_jvm)
        self._subjects += [*found.subjects, inventory.producer(project)]
        self._checked += [each.subject for each in self._subjects if not isinstance(each, Outage)]
        self._inventory = Inventory(clients, record.load(project.root))
        self._checked += [f"{name} {client.version}" for name, client in clients.items()]
        if kafka := project.running_kafka():
            is_local = project.uses_local_kafka
            self._add_cluster(kafka, topics, ["*"] if is_local else _ALWAYS, found, is_local)
        else:
            reason = "It is not running. `gapless doctor` starts it and examines it."
            self._unchecked.append(Unchecked("the local Kafka", reason))

    def record_clients(self, root: Path) -> None:
        """Save the project's current clients as the baseline that later runs compare with."""
        record.save(root, self._inventory.now)
        self._inventory = Inventory(self._inventory.now)

    def _add_cluster(
        self,
        kafka: Mapping[str, str],
        asked: Sequence[str],
        always: Sequence[str],
        own: Holdings,
        is_local: bool,
    ) -> None:
        try:
            survey = ClusterSurvey(kafka, self._unchecked)
        except InvalidInput:
            raise
        except GaplessError as error:
            self._subjects.append(Outage("the cluster", str(error)))
            return
        existing = survey.topic_names
        for name in sorted(own.topics.difference(existing)):
            reason = "Kafka has no such topic yet, or hides it from this client."
            self._unchecked.append(Unchecked(f"topic {name}", reason))
        with closing(survey):
            cluster = survey.cluster(
                _chosen(existing, asked, [*always, *own.topics]),
                reads=lambda group, topic: not own.is_mirror(group, topic),
            )
        topics = [
            replace(t, log=own.logs.get(t.name), readers=(*t.readers, *own.readers.get(t.name, ())))
            for t in cluster.topics
        ]
        sampled = with_records(kafka, topics, self._unchecked)
        self._subjects.append(replace(cluster, topics=sampled, is_local=is_local))
        rest = " (--topic '*' takes all)" * (len(topics) < len(existing))
        self._checked += [
            f"{counted(len(cluster.brokers), 'broker')} at {cluster.address}",
            f"{len(topics):,} of {counted(len(existing), 'topic')}{rest}",
        ]


def _chosen(existing: list[str], asked: Sequence[str], always: Sequence[str]) -> list[str]:
    for pattern in asked:
        if not any(fnmatchcase(name, pattern) for name in existing):
            hint = did_you_mean(pattern, existing)
            hint = hint if len(hint) < 300 else f"There are: {short_list(existing)}."
            raise InvalidInput(f"Kafka shows no topic {pattern!r}. {hint}")
    return [name for name in existing if any(fnmatchcase(name, p) for p in (*asked, *always))]
