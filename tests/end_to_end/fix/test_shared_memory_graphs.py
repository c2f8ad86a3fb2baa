"""A graph works on copies. Tensors that share memory as the program is written must still do so."""

import pytest
from support.needs import needs
from support.training import STEP, WAITING, assert_the_same_results, training

pytestmark = needs("torch")

SHARING = {  # what the step computes amid its launches, and what later epochs do with that
    "a detached result": ("last = output.detach()", "last.zero_(); kept.append(output.detach())"),
    "a part of a result": ("last = output[2:, 0]", "output.detach().zero_(); kept.append(last.detach())"),
    "a second name": ("last = output", "last.detach().zero_(); kept.append(output.detach())"),
    "parts with gradients": (
        "both = output * x; left, right = both.chunk(2, 1); output = left * right[:, 1:]",
        "both.detach()[0] = 1; kept += [left.detach(), right.detach()]",
    ),
    "views with no gradient": ("mask = x > 0; rows = mask[1:].t()", "rows.zero_(); kept.append(mask)"),
    "a view of the batch": ("last = x[1:, 2]", "last.mul_(0.5)"),
    "a view of a weight": ("last = model.layers[0].bias[2:]", "last.detach().mul_(0.9)"),
    "a view of a buffer": ("last = table[2:]; output = output + last.sum()", "last.add_(0.01)"),
}


def assert_replayed_alike(program):
    assert_the_same_results(program)
    assert program.replays >= 25


@pytest.mark.parametrize("step", [STEP, WAITING], ids=["one graph", "two passes"])
@pytest.mark.parametrize(("amid", "later"), SHARING.values(), ids=SHARING)
def test_a_later_change_shows_in_each_view(tmp_path, step, amid, later):
    step = step.replace("loss = (", f"{amid}\nloss = (") + f"print(random.random())\nif epoch > 1:\n    {later}"
    assert_replayed_alike(training(tmp_path, step, before="table = torch.zeros(5, device=device)"))


@pytest.mark.parametrize("step", [STEP, WAITING], ids=["one graph", "two passes"])
def test_a_write_through_data_that_changes_nothing_at_first_reaches_the_batch(tmp_path, step):
    later = "batches[3].mul_(50); kept.append(batches[3].abs())"
    assert_replayed_alike(training(tmp_path, step, forward="x.data.clamp_(-9, 9)", after_epoch=later))


@pytest.mark.parametrize("view", ["model.layers[0].bias[2:]", "model.layers[0].bias", "(output * x)[:1].expand(3, 4)"])
def test_a_view_passes_its_gradient_on(tmp_path, view):
    step = WAITING.replace("loss = (", f"part = {view}\nlast = part[1:]\nloss = (")
    step = step.replace("    loss.backward()", "    (loss + part.sum() - last.square().sum()).backward()")
    assert_replayed_alike(training(tmp_path, step))


def test_a_view_of_a_batch_with_gaps_is_left_to_python(tmp_path):
    step = STEP.replace("loss = (", "last = x[1:, 2]\nloss = (") + "print(random.random())\nlast.mul_(0.5)"
    gaps = "batches = [each.repeat(1, 2)[:, :4] for each in batches] if epoch == 2 else batches"
    assert_replayed_alike(training(tmp_path, step, after_epoch=f"kept.append(batches[1]); {gaps}"))


def test_a_batch_that_cannot_be_written_to_is_no_obstacle(tmp_path):
    before = "batches = [each[:1].expand(8, 4) for each in batches]"
    assert_replayed_alike(training(tmp_path, forward="x = x.data * 2", before=before))
