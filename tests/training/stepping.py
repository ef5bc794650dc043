"""Training a step at a time, as a worker does with the trials of a pack."""

from contextlib import nullcontext

from orchestrator.training.device import threads


def steps_of(training, lane, *, one_thread=False):
    """Yields after each step, outside the trial's lane, so that another trial can take its turn."""
    running = training.run()
    while True:
        with lane.active(), threads(1) if one_thread else nullcontext():
            if next(running, "end") == "end":
                return
        yield
