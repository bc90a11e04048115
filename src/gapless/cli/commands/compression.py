"""`gapless compression`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import asdict

from gapless.cli.app import OPERATE, AsJson, app, open_project, out
from gapless.cli.commands.doctor import Bootstrap, client_properties
from gapless.cli.printing import print_json, print_table
from gapless.errors import InvalidInput, counted
from gapless.ops.doctor.compression.advice import BATCH_SIZES, Advice, Trial, change, size


@app.command(rich_help_panel=OPERATE, epilog="Example: gapless compression --log sales --rate 500")
def compression(
    file: Annotated[
        Path | None, typer.Argument(help="CSV, TSV or Parquet; or any file with a record a line.")
    ] = None,
    log: Annotated[str | None, typer.Option(metavar="NAME", help="Sample this log.")] = None,
    topic: Annotated[str | None, typer.Option(metavar="NAME", help="Sample this topic.")] = None,
    records: Annotated[
        int, typer.Option("--sample", min=1, max=1_000_000, help="How many records to look at.")
    ] = 20_000,
    rate: Annotated[
        int, typer.Option(min=1, help="Records a second, from one producer to one partition.")
    ] = 1000,
    replication: Annotated[int, typer.Option(min=1, help="Replicas, for the disk needed.")] = 3,
    bootstrap: Bootstrap = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Log in as this client's file does.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure codecs, batch sizes and linger on a sample of your data, on a real broker."""
    from gapless.ops.doctor.clients.file import read
    from gapless.ops.doctor.compression import samples
    from gapless.ops.doctor.compression.bench import measure

    if sum(source is not None for source in (file, log, topic)) != 1:
        raise InvalidInput("Name one sample: a FILE, or --log NAME, or --topic NAME.")
    if config and bootstrap is None:
        raise InvalidInput("--config says how to log in to a cluster. Name one with --bootstrap.")
    with ExitStack() as stack:
        sample = samples.from_file(file, records) if file else []
        project = stack.enter_context(open_project()) if bootstrap is None or log else None
        if project and log is not None:
            sample = samples.from_log(project.store, log, records)
        if project and bootstrap is None:
            kafka = project.kafka
        else:
            kafka = client_properties(bootstrap or "", read(config) if config else None)
        if topic is not None:
            sample = samples.from_topic(kafka, topic, records)
        advice = measure(kafka, sample, rate, replication)
    (_print_json if as_json else _print)(advice)


def _print_json(advice: Advice) -> None:
    def flat(trial: Trial) -> dict[str, object]:
        figures = {name: value for name, value in asdict(trial).items() if name != "setting"}
        return asdict(trial.setting) | figures | {"times_smaller": round(trial.times_smaller, 2)}

    print_json(
        {
            "full_batches": [flat(trial) for trial in advice.full_batches],
            "at_rate": [flat(trial) for trial in advice.at_rate],
            "recommended": flat(advice.recommended),
            "records_per_second": advice.records_per_second,
            "replication_factor": advice.replication_factor,
            "disk_bytes_per_day": advice.disk_per_day(),
        }
    )


def _print(advice: Advice) -> None:
    def figures(trial: Trial) -> tuple[int | str, ...]:
        totals = (trial.records, trial.bytes_before, trial.bytes_after)
        return *(round(total / trial.batches) for total in totals), change(trial.times_smaller)

    header = ("records a batch", "bytes before", "bytes after", "result")
    whole, best, rate = advice.full_batches[0], advice.recommended, advice.records_per_second
    out.print(
        f"The sample is {counted(whole.records, 'record')}, with {size(whole.bytes_before)} of "
        "keys, values and headers.\nBytes are those of an average batch, before and after "
        "compression.\n\nIn full batches:"
    )
    rows = [(t.setting.codec, t.setting.batch_size, *figures(t)) for t in advice.full_batches]
    print_table(("codec", "batch.size", *header), rows)
    if whole.bytes_before < (largest := max(BATCH_SIZES)):
        out.print(
            f"The sample cannot fill a batch of {size(largest)}, so batches larger than the "
            "sample may compress better than shown."
        )
    pace = counted(round(rate), "record")
    out.print(f"\nAt {pace} a second to one partition ({best.records:,} sent):")
    rows = [(t.setting.codec, t.setting.linger_ms or 0, *figures(t)) for t in advice.at_rate]
    print_table(("codec", "linger.ms", *header), rows)
    setting = best.setting
    out.print(
        f'\nRecommended for the producer:\n  "compression.type" = "{setting.codec}"\n'
        f'  "batch.size" = {setting.batch_size}\n  "linger.ms" = {setting.linger_ms}\n\n'
        f"The data is then {change(best.times_smaller)}: an average batch has "
        f"{size(best.bytes_before / best.batches)} before compression and "
        f"{size(best.bytes_after / best.batches)} after.\n"
        f"A record waits up to {setting.linger_ms} ms for its batch.\n"
        f"At replication factor {advice.replication_factor}, each day at this rate needs "
        f"{size(advice.disk_per_day())} of disk over all brokers. The records alone, "
        f"uncompressed, would need {size(advice.disk_per_day(compressed=False))}."
    )
    if best.records < rate / 2:
        out.print("The sample is short for this rate, so longer lingers may do better than shown.")
