"""The `crn` command."""

import importlib
import logging
import os
import sys
from collections.abc import Sequence

from crn_keras.cli.parser import make_parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Bad input gets one line on standard error."""
    options = make_parser().parse_args(arguments)
    logger = logging.getLogger("crn_keras")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    try:
        importlib.import_module(f"crn_keras.cli.{options.command}").run(options)
    except BrokenPipeError:
        # The reader, such as `head`, has enough. Python would complain while flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, MemoryError) as error:
        print(f"crn: error: {' '.join(str(error).split()) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
