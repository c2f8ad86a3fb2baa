"""Steps of which only a part can be a graph: the model without its loss, or an update that only some steps make."""

import textwrap

import pytest
from support.editing import Program
from support.needs import needs
from support.training import STEP, TITLE, assert_the_same_results, training

pytestmark = needs("torch")

READING = """
import random, torch
from torch import nn
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0), random.seed(0)
torch.backends.cudnn.deterministic, torch.backends.mkldnn.enabled = True, False
class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        layers = [(nn.Conv2d(size, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True)) for size in (1, 4, 4)]
        self.eye = nn.Sequential(*sum(layers, ()))
        self.memory, self.letters = nn.LSTM(16, 8, 2, dropout={dropout}, bidirectional=True), nn.Linear(16, 6)
    def forward(self, images):
        states, _ = self.memory(self.eye(images).flatten(1, 2).permute(2, 0, 1))  # launch_bound
        return self.letters(states)
def update(reader, batch):
    reader.train()
    images, words, lengths = [each.to(device) for each in batch]
    scores = reader(images).log_softmax(2)
    widths = torch.LongTensor([scores.size(0)] * images.size(0))
    loss = criterion(scores, words, widths, lengths)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(reader.parameters(), 5)
    optimizer.step()
    return loss.item()
def new_batch():
    lengths = torch.tensor([random.randint(1, 4) for _ in range(3)])
    return torch.rand(3, 1, 4, 8), torch.randint(1, 6, (int(lengths.sum()),)), lengths
reader, criterion, batches = Reader().to(device), nn.CTCLoss(zero_infinity=True), [new_batch() for _ in range(12)]
optimizer = torch.optim.SGD(reader.parameters(), 0.05)
for epoch in range(2):
    for batch in batches:  # step
        print(update(reader, batch))
    with torch.no_grad():
        print(float(reader.eval()(batches[0][0].to(device)).sum()))
print([float(each.sum()) for each in reader.parameters()])
"""


@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize("where", ["anywhere", pytest.param("cudnn", marks=pytest.mark.gpu)])
def test_a_recurrent_model_gets_its_graphs_though_its_loss_needs_the_host(tmp_path, where, dropout):
    program = Program(tmp_path, READING.format(dropout=dropout))
    text = assert_the_same_results(program)
    assert "@cuda_graph_with_backward\n    def step(images):\n        scores = reader(images)" in text, text
    assert program.replays >= 38


def at_times(period, phase=0, step=STEP):
    return f"count += 1\nif count % {period} == {phase}:" + textwrap.indent(step, "    ")


@pytest.mark.parametrize("where", ["loop", "function"])
@pytest.mark.parametrize(("period", "phase"), [(2, 0), (3, 0), (3, 1), (4, 0), (4, 1), (4, 2), (4, 3)])
def test_an_update_that_only_some_steps_make_gets_a_graph(tmp_path, period, phase, where):
    own = "\nx = random.choice(batches[:12])" + STEP
    before = "count = 0\ndef update():" + textwrap.indent(own, "    ")
    program = training(tmp_path, at_times(period, phase, own if where == "loop" else "\nupdate()"), before=before)
    text = assert_the_same_results(program)
    assert program.replays >= 52 // period - 4, text  # a GPU's optimiser may need a fourth trial run


def test_an_update_that_was_seen_once_gets_no_graph_beside_one_whose_replays_would_hide_that_it_has_none(tmp_path):
    program = training(tmp_path, STEP + at_times(50, 5), before="count = 0")
    assert program.edited(TITLE).text("main.py").count("@cuda_graph") == 1


def test_a_rare_update_that_changes_its_batch_in_place_still_does(tmp_path):
    before = "count = 0\ndef update(x, model):\n    print(end='')\n    x *= 0.9" + textwrap.indent(STEP, "    ")
    step = at_times(4, 1, "\nupdate(batches[count % 3], model)")
    program = training(tmp_path, step, before=before, after_epoch="print(float(torch.cat(batches).sum()))")
    assert_the_same_results(program)
    assert program.replays >= 9
