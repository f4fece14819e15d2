"""The results of an experiment."""

import statistics
from dataclasses import dataclass
from typing import Any

from crn_keras.reproduce.experiments import Experiment


@dataclass(frozen=True)
class Table:
    """Prints as Markdown.

    Attributes:
        experiment: What was run.
        remarks: The size of the data, and everything that was reduced.
        results: For the label of each row that was run, the measures of each seed.
    """

    experiment: Experiment
    remarks: list[str]
    results: dict[str, list[dict[str, Any]]]

    def __str__(self) -> str:
        measures = self.experiment.measures
        lines = [["", f"Published {measures[0]}, %", *(f"Our {m}, %" for m in measures), "Runs"]]
        lines.append(["---"] * len(lines[0]))
        for row in self.experiment.rows:
            runs = self.results.get(row.label, [])
            ours = (_summary([run.get(measure) for run in runs]) for measure in measures)
            published = "" if row.published is None else str(row.published)
            lines.append([row.label, published, *ours, str(len(runs))])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = (
            "| " + " | ".join(map(str.ljust, line, widths, strict=True)) + " |" for line in lines
        )
        spread = "Mean and standard deviation over the runs."
        return "\n".join([self.experiment.title, *self.remarks, spread, "", *table])


def _summary(runs: list[float | None]) -> str:
    values = [value for value in runs if value is not None]
    parts = [f"{statistics.mean(values):.2f}"] if values else []
    if len(values) > 1:
        parts[0] += f" +- {statistics.stdev(values):.2f}"
    if len(values) < len(runs):
        parts.append(f"{len(runs) - len(values)} diverged")
    return "; ".join(parts) or "not run"
