"""From the arguments of `CRN.fit` to those of Keras's `fit`."""

from typing import Any, NamedTuple

from crn_keras.feeding import batches, reading
from crn_keras.feeding.sources import as_array, is_batched
from crn_keras.feeding.survey import Survey, survey_batches, survey_rows
from crn_keras.numerics.blocks import is_on_disk
from crn_keras.plumbing import arguments


class TrainingData(NamedTuple):
    """Checked data.

    Attributes:
        batches: The training batches.
        arrays: What they are made from, unless they are the user's own.
        class_weight: The weights that Keras still has to apply.
        counter: A callback that the batches need.
    """

    batches: Any
    arrays: tuple
    survey: Survey
    validation: Any
    batch_size: int | None
    class_weight: Any
    counter: batches.EpochCounter


def training_data(
    given: tuple,
    num_classes: int,
    *,
    batch_size: int | None,
    validation_split: float,
    validation_data: Any,
    class_weight: Any,
    seed: int | None,
    steps_per_epoch: int | None,
    steps_done: int,
    members: int,
    is_jit_compiled: bool,
) -> TrainingData:
    """Check `(x, y, sample_weight)` and batch them; in a random order if there is a `seed`."""
    x, y, sample_weight = given
    arrays: tuple = ()
    counter = batches.EpochCounter()
    if is_batched(x):
        reading.refuse_beside_batches(y=y, sample_weight=sample_weight)
        arguments.unused("validation_split", validation_split or None, True, "a dataset")
        survey, x = survey_batches(x, num_classes, steps_per_epoch)
        if survey.is_clumped and seed is not None:
            arrays = reading.read_rows(x, None, None, num_classes, labels_as_given=True)
            batch_size = survey.batch_size
    else:
        x, labels = reading.checked_rows(x, y, num_classes)
        arrays = (x, as_array(y)[:])
        if sample_weight is not None:
            arrays += (reading.checked_weights(sample_weight, len(x), members),)
        if validation_split and validation_data is None:
            arrays, validation_data = batches.split_off_validation(arrays, validation_split)
        survey = survey_rows(arrays[0], labels[: len(arrays[0])], arrays[1])
        batch_size = arguments.integer("batch_size", 32 if batch_size is None else batch_size)
    if arrays:
        assert batch_size is not None
        is_reordered = bool(steps_per_epoch) and seed is not None
        x = batches.array_batches(
            arrays,
            batch_size,
            seed=seed,
            steps_done=steps_done,
            epochs=None if steps_per_epoch else counter,
            # XLA compiles for each size of batch, and the next order has the rows left out.
            only_whole=is_jit_compiled and is_reordered and len(arrays[0]) >= batch_size,
        )
    elif hasattr(x, "prefetch"):
        x = x.prefetch(2)
    if class_weight is not None and hasattr(x, "map"):
        table = batches.class_weight_table(class_weight, num_classes)
        x, class_weight = batches.with_class_weights(x, table), None
    validation = _streamed(validation_data, batch_size or 32)
    return TrainingData(x, arrays, survey, validation, batch_size, class_weight, counter)


def _streamed(validation_data: Any, batch_size: int) -> Any:
    """Return validation rows that are on disk as batches, since Keras would load them whole."""
    if not isinstance(validation_data, tuple | list):
        return validation_data
    arrays = tuple(as_array(part) for part in validation_data if part is not None)
    if not is_on_disk(arrays[0]):
        return validation_data
    return batches.array_batches(arrays, batch_size, seed=None, epochs=batches.EpochCounter())
