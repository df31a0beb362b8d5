from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from sparrec.errors import InputError, TrainingError
from sparrec.training.devices import choose_device
from sparrec.training.loop import Trainer
from sparrec.training.phase import Phase
from sparrec.training.run import Run
from sparrec.training.weights import RunningAverage

STEPS = 5  # in an epoch


class Line(nn.Module):
    """Learns y = 3x under noise. `trouble` is called at each step, and scales the loss."""

    def __init__(self, trouble=lambda step: 1):
        super().__init__()
        self.slope, self.trouble, self.calls = nn.Parameter(torch.zeros(1)), trouble, 0

    def forward(self, x):
        self.calls += 1
        return {"loss": self.trouble(self.calls) * ((self.slope - 3) * x + torch.randn(8) / 10).square().mean()}


def phase_of(line, name="fitting", **changes):
    def batches(rng):
        return torch.from_numpy(rng.normal(size=(STEPS, 8)).astype(np.float32))

    return replace(Phase(name, line, lambda: [torch.optim.Adam(line.parameters(), 0.2)], batches, 6), **changes)


def trainer(fingerprint="", **options):
    return Trainer(Run(device="cpu", precision="fp32", progress=False, **options), fingerprint)


def interrupt_at(when):
    def trouble(step):
        if step == when:
            raise KeyboardInterrupt
        return 1

    return trouble


def test_it_learns_for_exactly_the_epochs_asked():
    line = Line()
    record = trainer().train(phase_of(line, epochs=30, anneal=True))
    assert (len(record.epochs), record.steps, record.stopped_by) == (30, 30 * STEPS, "epochs")
    assert line.slope.item() == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize("average", [False, True])
def test_it_stops_when_validation_does_and_keeps_the_best_weights(average):
    line, scores, slopes = Line(), iter([1, 3, 2, 2.5, 9]), []

    def validate():
        slopes.append(line.slope.item())
        return next(scores)

    record = trainer().train(phase_of(line, validate=validate, patience=2, average=average))
    assert (len(record.epochs), record.best_epoch, record.stopped_by) == (4, 2, "validation")
    assert line.slope.item() == slopes[1] != slopes[3]


@pytest.mark.parametrize("step", [8, 30 + 8], ids=["in the first phase", "in the second"])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, step):
    def both(line, **options):
        run = trainer(**options)
        run.train(phase_of(line, average=True, validate=lambda: -abs(line.slope.item() - 2)))
        run.train(phase_of(line, "polishing", anneal=True))
        return line

    with pytest.raises(KeyboardInterrupt):
        both(Line(interrupt_at(step)), checkpoint=tmp_path / "run")
    resumed, unbroken = both(Line(), checkpoint=tmp_path / "run", resume=True), both(Line())
    assert resumed.slope.item() == unbroken.slope.item()
    assert resumed.calls < unbroken.calls


@pytest.mark.parametrize(("cases", "best_epoch"), [(500, 1), (3000, 3)])
def test_a_lucky_score_on_fewer_cases_is_no_bar_for_a_resumed_run(tmp_path, cases, best_epoch):
    scores, options = iter([9, 1, 2]), {"checkpoint": tmp_path / "run", "resume": True}
    with pytest.raises(KeyboardInterrupt):
        trainer(cases=500, **options).train(phase_of(Line(interrupt_at(8)), validate=lambda: next(scores)))
    record = trainer(cases=cases, **options).train(phase_of(Line(), validate=lambda: next(scores, 0)))
    assert record.best_epoch == best_epoch


def test_runs_that_each_end_within_an_epoch_add_up_to_an_unbroken_one(tmp_path):
    for steps in range(1, 8):
        record = trainer(checkpoint=tmp_path / "run", resume=True, time_limit=1e-9).train(
            phase_of(Line(), average=True)
        )
        assert (record.stopped_by, record.steps) == ("time", steps)
    resumed, unbroken = Line(), Line()
    trainer(checkpoint=tmp_path / "run", resume=True).train(phase_of(resumed, average=True))
    trainer().train(phase_of(unbroken, average=True))
    assert resumed.slope.item() == unbroken.slope.item()


@pytest.mark.parametrize(
    ("limit", "changes", "last"),
    [(20, {}, 1), (20, {"fade_to": 0.3}, 0.35), (20, {"anneal": True}, 1 / 14), (90, {"fade_to": 0}, 1)],
)
def test_the_learning_rate_falls_as_the_time_runs_out(monkeypatch, limit, changes, last):
    # Each step takes a second. The last of 20 begins with 1 of the 14 seconds left in which the rate falls.
    line, rates = Line(lambda step: rates.append(adam.param_groups[0]["lr"]) or 1), []
    adam = torch.optim.Adam(line.parameters(), 1.0)
    monkeypatch.setattr("time.monotonic", lambda: len(rates))
    trainer(time_limit=limit, started=0).train(phase_of(line, optimizers=lambda: [adam], epochs=5, **changes))
    assert (len(rates), rates[-1]) == (min(limit, 25), pytest.approx(last))


def test_a_checkpoint_of_another_run_is_refused(tmp_path):
    trainer("one log", checkpoint=tmp_path / "run").train(phase_of(Line()))
    with pytest.raises(InputError, match="other events, settings or seed"):
        trainer("another", checkpoint=tmp_path / "run", resume=True)


def test_a_loss_that_turns_nan_stops_training_and_leaves_the_last_good_checkpoint(tmp_path):
    broken = Line(lambda step: float("nan") if step == 13 else 1)
    with pytest.raises(TrainingError, match=r"nan in phase 'fitting' at step 13.*last good checkpoint"):
        trainer(checkpoint=tmp_path / "run").train(phase_of(broken))
    resumed, unbroken = Line(), Line()
    trainer(checkpoint=tmp_path / "run", resume=True).train(phase_of(resumed))
    trainer().train(phase_of(unbroken))
    assert resumed.slope.item() == unbroken.slope.item()
    assert resumed.calls < unbroken.calls


def test_a_gpu_that_runs_out_of_memory_is_answered_with_advice():
    def trouble(step):
        raise torch.OutOfMemoryError

    with pytest.raises(TrainingError, match=r"out of memory in phase 'fitting'.*device='cpu'.*batch_size"):
        trainer().train(phase_of(Line(trouble)))


def test_the_running_average_worked_out_by_hand():
    line = Line()
    average = RunningAverage(line)
    for step, slope in enumerate([256.0, 0.0], start=1):
        line.slope.data.fill_(slope)
        average.update(step, ends_epoch=False)
    with average.applied():
        assert line.slope.item() == 1  # the first of two steps keeps (1/2)^8 of the weight
    assert line.slope.item() == 0


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_device_that_is_not_there_is_named():
    with pytest.raises(InputError, match=r"no cuda device.*device='cpu'"):
        choose_device("cuda")


@pytest.mark.parametrize(("scores", "kept"), [([5, 4, 3], 0), ([5, 6, 4, 3], 1)])
def test_a_phase_that_must_gain_keeps_its_first_weights_unless_it_does(scores, kept):
    line = Line()
    record = trainer().train(phase_of(line, validate=iter(scores).__next__, patience=2, must_gain=True))
    assert (record.before, record.best_epoch, len(record.epochs)) == (5, kept, len(scores) - 1)
    assert (line.slope.item() == 0) == (kept == 0)


@pytest.mark.parametrize(("epochs", "ending"), [(6, (4, 3)), (2, (2, 2))])
def test_scores_within_the_burn_in_do_not_count(epochs, ending):
    phase = phase_of(Line(), validate=iter([9, 8, 2, 1]).__next__, patience=1, burn_in=2, epochs=epochs)
    record = trainer().train(phase)
    assert (len(record.epochs), record.best_epoch) == ending


def test_it_waits_out_a_pause_within_its_least_epochs():
    phase = phase_of(Line(), validate=iter([1, 1, 1, 2, 2, 2]).__next__, patience=1, least_epochs=4)
    assert len(trainer().train(phase).epochs) == 5


def test_a_refused_checkpoint_names_the_settings_that_it_had(tmp_path):
    trainer("events\ndim=4\nlayers=1", checkpoint=tmp_path / "run").train(phase_of(Line()))
    with pytest.raises(InputError, match=r"or seed\. It had dim=4\. Repeat"):
        trainer("events\ndim=8\nlayers=1", checkpoint=tmp_path / "run", resume=True)


@pytest.mark.parametrize("step", [8, None], ids=["under way", "finished"])
def test_a_phase_resumes_from_a_checkpoint_in_which_it_had_more_networks(tmp_path, step):
    """As MFGAN's last phase had in the first release."""
    earlier, options = Line(interrupt_at(step)), {"checkpoint": tmp_path / "run", "resume": True}
    earlier.partner = nn.Linear(1, 1)
    with suppress(KeyboardInterrupt):
        trainer(**options).train(phase_of(earlier, validate=lambda: -earlier.slope.item()))
    record = trainer(**options).train(phase_of(line := Line(), validate=lambda: -line.slope.item()))
    assert (record.best_epoch, line.calls) == (1, 25 if step else 0)
    assert line.slope.item() > 0
