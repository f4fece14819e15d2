"""The papers' experiments, run again and set beside the published figures."""

from typing import Any

from crn_keras.reproduce.experiments import EXPERIMENTS, Size

__all__ = ["EXPERIMENTS", "Size", "run"]


def run(*args: Any, **kwargs: Any) -> Any:
    """Run an experiment; see `crn_keras.reproduce.running.run`."""
    # Imported here, so that the experiments can be listed without loading Keras.
    from crn_keras.reproduce import running

    return running.run(*args, **kwargs)
