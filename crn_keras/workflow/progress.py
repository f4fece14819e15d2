"""A progress bar for one fit."""

from typing import Any

import keras

from crn_keras.plumbing.progress import progress_bar


class Progress(keras.callbacks.Callback):
    """Shows epochs or layers on standard error, with the latest training accuracy."""

    def __init__(self, title: str, visible: bool) -> None:
        super().__init__()
        self.title, self.visible = title, visible
        self.bar: Any = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Made here, so that the epochs before a resumption do not count as quick ones.
        if self.bar is None:
            total = self.params["epochs"]
            self.bar = progress_bar(self.title, total, initial=epoch, disable=not self.visible)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.bar.set_postfix_str(f"training accuracy {logs['accuracy']:.1%}", refresh=False)
        self.bar.update(epoch + 1 - self.bar.n)

    def on_train_end(self, logs: Any = None) -> None:
        if self.bar is not None:
            # A fit that stops early is done too.
            self.bar.total = self.bar.n
            self.bar.close()
