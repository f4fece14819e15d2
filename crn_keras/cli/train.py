"""`crn train`."""

import argparse
import dataclasses
import shlex
from typing import Any

from crn_keras import data, workflow
from crn_keras.cli.console import is_chief, start_tensorflow
from crn_keras.cli.summary import print_cautions, print_metrics
from crn_keras.data.labels import class_names_of
from crn_keras.workflow import run_folder


def from_options(kind: Any, options: argparse.Namespace) -> Any:
    return kind(**{field.name: getattr(options, field.name) for field in dataclasses.fields(kind)})


def run(options: argparse.Namespace, search: workflow.Search | None = None) -> None:
    """Read the data, write the run and print its figures."""
    settings = from_options(workflow.Settings, options)
    if search:
        search.check(settings)
    is_writer = bool(search) or is_chief()
    if is_writer:
        run_folder.check_destination(options.out, options.overwrite)
    splits = load_labelled(options.data, options)
    if options.test:
        given = load_labelled(options.test, options, like=splits.layout)
        splits = dataclasses.replace(
            splits, test=given.test or given.train, notes=splits.notes + given.notes
        )
    # Checked here too, to spare the user the wait for TensorFlow.
    class_names_of(splits.train.labels, from_table=splits.layout.label is not None)

    how = {"strategy": start_tensorflow(join_cluster=not search), "overwrite": options.overwrite}
    metrics = workflow.train(
        splits, options.out, settings=settings, search=search, verbose=is_writer, **how
    )
    if not is_writer:
        return
    print_metrics(metrics)
    print_cautions(metrics)
    print(
        f"Wrote {options.out}. See {options.out / run_folder.REPORT}, "
        f"or try: crn serve {shlex.quote(str(options.out))}"
    )


def load_labelled(
    source: str, options: argparse.Namespace, like: data.Layout | None = None
) -> data.Splits:
    if source.startswith("tfds:"):
        start_tensorflow(join_cluster=options.command == "train")
    return data.load(
        source, options.label, encoding=options.encoding, sheet=options.sheet, like=like
    )
