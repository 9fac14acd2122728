"""The progress bar."""

from torchmlpr.training.state import Callback, TrainingState


class Progress(Callback):
    """Steps, their rate and the loss, on standard error. The number of steps is not known in advance."""

    def on_fit_start(self, state: TrainingState) -> None:
        from tqdm import tqdm

        self._bar = tqdm(desc="Fitting", unit=" steps", leave=False)

    def on_step(self, state: TrainingState) -> None:
        self._bar.set_postfix_str(f"run {state.run + 1}, loss {state.loss:.3f}", refresh=False)
        self._bar.update()

    def on_fit_end(self, state: TrainingState) -> None:
        self._bar.close()
