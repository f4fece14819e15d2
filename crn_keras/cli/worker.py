"""The process that `crn tune --workers` starts for each worker."""

import sys
from pathlib import Path

from crn_keras.cli.console import start_tensorflow

if __name__ == "__main__":
    start_tensorflow()
    from crn_keras.tuning.workers import exit_with_the_chief
    from crn_keras.workflow.searching import work

    exit_with_the_chief()
    work(Path(sys.argv[1]))
