"""Each edit of a PyTorch program: what it writes, that the program then prints the same, and what it refuses."""

import pytest
from support.editing import Program
from support.forked import in_a_fork, in_miniature
from support.needs import needs

from gapline.capture import driver
from gapline.edits.evidence import OptimizerFacts
from gapline.edits.model import Refusal

pytestmark = needs("torch")

START = """
import numpy as np, time, torch
from torch.utils.data import DataLoader, IterableDataset
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
torch.cuda.synchronize = torch.cuda.synchronize if device == "cuda" else lambda: None
rows = torch.rand(40, 4, device=device)
"""
LOADING = """
class Numbers:
    epoch = 0
    def __len__(self):
        return 20
    def __getitem__(self, index):
        {fetch}
        return torch.tensor([index + self.epoch * 1.0])
data = Numbers()
loader = DataLoader({data}, batch_size=2{options})
for epoch in range(2):
    {before}
    for batch in loader:  # step host_bound
        {inside}
        print(batch.to(device).tolist())  # pageable_copy
"""


def program(folder, body, **options):
    return Program(folder, START + body, frames="torch/utils/data/dataloader.py:__next__", **options)


def loading(**parts):
    return LOADING.format(**{"fetch": "", "data": "data", "options": "", "before": "", "inside": ""} | parts)


MADE = {
    "a sum and a count": (
        "Read the value",
        """
total = right = 0
for number, row in enumerate(rows):  # step
    total += row.sum().item() * 2  # readback_in_loop
    right = right + (row > 0.5).sum().item()  # readback_in_loop
    if number % 16 == 15:
        total /= 2
        print(f"{total:.9f}", right)
print(total, right)
""",
        [
            "total += row.sum().detach().double() * 2",
            "right = right + (row > 0.5).sum()  #",
            "print(float(total), int(right))",
        ],
    ),
    "a value that goes through a function and a variable": (
        "Read the value",
        """
def train(row):
    def mean():
        return row.mean()
    return mean().item()  # readback_in_loop
def main():
    total = 0.0
    for number, row in enumerate(rows):  # step
        loss = train(row)
        total += loss
        if number % 16 == 0:
            print(loss)
    return total
print(main())
""",
        ["return mean().detach().clone()", "total += loss.detach().double()", "print(float(loss))"],
    ),
    "a log": (
        "Read the value",
        """
log = {"rows": []}
for row in rows:  # step
    log["rows"].append((row[0].item(), [float(each) for each in row]))  # readback_in_loop
    row += 1
print(log)
""",
        ["(row[0].detach().clone(), [each.detach().clone() for each in row])", "print(read_back(log))"],
    ),
    "a constant": (
        "Make it once",
        """
weights = torch.rand(4)
for row in rows:  # step
    print((row * weights.to(device)).tolist())  # pageable_copy
""",
        ["weights_on_gpu = weights.to(device)\nfor row", "row * weights_on_gpu"],
    ),
    "a constant of a closure": (
        "Make it once",
        """
def build():
    weights = torch.rand(4)
    def step(row):
        own = weights.to(device)  # pageable_copy
        return row @ own
    return step
step = build()
for row in rows:  # step
    print(step(row).item())
""",
        ["    weights_on_gpu = weights.to(device)\n\n    def step"],
    ),
    "a reduction": (
        "Reduce the array",
        """
for row in rows:  # step
    host = row.cpu().numpy()  # pageable_copy
    largest = np.abs(host - 1).max()
    print(f"{largest:.5f} {float(np.mean(host)):.5f}")
""",
        ["largest = torch.abs(row - 1).max().cpu().numpy()[()]", "float(torch.mean(row))"],
    ),
    "a round trip": (
        "Keep the array",
        """
def features(row):
    return (row * 2).cpu()  # round_trip
for row in rows:  # step
    print(features(row).to(device).tolist())
""",
        ["return (row * 2)  #"],
    ),
    "a wait": (
        "Drop the wait",
        "for row in rows:  # step\n    row += 1\n    torch.cuda.synchronize()  # sync_in_loop\nprint(rows.sum())",
        ["    row += 1\nprint"],
    ),
    "a sum in a program that may run on a Mac": (
        "Read the value",
        "total, spare = 0.0, 'mps'\nfor row in rows:  # step\n    total += row.sum().item()  # readback_in_loop\n"
        "print(f'{total:.2f}')",
        ["total += row.sum().detach().float()"],
    ),
    "a store under a mask": (
        "Store under the mask",
        """
grid, other = torch.rand(2, 6, 6, device=device).unbind()
for _ in range(20):  # step
    mask = other > 0.5
    grid[mask] -= other[mask] ** 2 / 3  # readback_in_loop
    other[other > 0.1] = 1 - torch.sqrt(other[other > 0.1])  # readback_in_loop
print(f"{grid.sum():.3f} {other.sum():.3f}")
""",
        ["grid[...] = torch.where(mask, grid - (other ** 2 / 3), grid)"],
    ),
    "lists that count from the end": (
        "Index by slices",
        "for row in rows:  # step\n    print(rows[:2, [-1]], rows[:1, [-3, -2]], rows[:1, [-1, 0]])  # pageable_copy",
        ["rows[:2, -1:].clone(), rows[:1, -3:-1].clone(), rows[:1, [-1, 0]]"],
    ),
    "a mask of rows": (
        "Sum under the mask",
        """
for row in rows:  # step
    picked = rows[:, 0] > row[0] / 2
    print(f"{rows[picked].mean():.4f}")  # readback_in_loop
""",
        ["torch.where(picked["],
    ),
    "workers": ("Load batches", loading(), ["batch_size=2, num_workers=2)"]),
    "workers that an option sets": ("Load batches", loading(options=", num_workers=int('1')"), ["max(int('1'), 2)"]),
    "workers in a dictionary": (
        "Load batches",
        loading(options=", **dict(num_workers=1)"),
        ['**{**dict(num_workers=1), "num_workers": 2}'],
    ),
    "a dataset that changes between epochs": ("Load batches", loading(before="data.epoch = epoch"), ["num_workers=2"]),
    "a distribution": (
        "Skip the checks",
        "for row in rows:  # step\n"
        "    print(torch.distributions.Normal(row, 1, validate_args=True).mean)  # readback_in_loop",
        ["validate_args=False", "set_default_validate_args(False)"],
    ),
    "a layout": (
        "Keep images",
        """
model = torch.nn.Conv2d(1, 2, 1).to(device)
def step(row):
    return model(row.view(1, 1, 2, 2))  # layout_conversion
for row in rows:  # step
    print(f"{step(row).sum():.3f}")
""",
        ["model.to(memory_format=torch.channels_last)\n\n\ndef step"],
    ),
    "TF32": (
        "Let matrix",
        "for row in rows:  # step\n    row * row  # full_precision",
        ['torch.set_float32_matmul_precision("high")'],
    ),
}


@pytest.mark.parametrize(("title", "body", "written"), MADE.values(), ids=MADE)
def test_an_edited_program_prints_the_same(tmp_path, title, body, written):
    made = program(tmp_path, body)
    made.frames += "\ntorch/distributions/distribution.py:__init__"
    expected, edited = made.printed(), made.edited(title, cores=4)
    assert [each for each in written if each not in edited.text("main.py")] == [], edited.text("main.py")
    assert made.printed(edited) == expected


READ = "for row in rows:  # step\n    value = row.sum().item()  # readback_in_loop\n"
REFUSED = {
    "an early stop": (
        "Read the value",
        READ + "    if value > 9:\n        break",
        "needs the value in every step, at main.py:9",
    ),
    "a store under a mask of rows": (
        "Store under the mask",
        "grid = rows[:4]\nfor row in rows:  # step\n    mask = row > 0.5\n"
        "    grid[mask] = grid[mask] / 2  # readback_in_loop",
        "not offered",
    ),
    "a dataset that an option keeps on the GPU": (
        "Load batches",
        loading(fetch="if self.epoch < 0: return torch.ones(1).cuda()"),
        "may put the dataset on the GPU",
    ),
    "a print in every step": ("Read the value", READ + "    print(value)", "needs the value in every step"),
    "a log that others hold": (
        "Read the value",
        "log = []\nhistory = {'log': log}\nfor row in rows:  # step\n"
        "    log.append(row.sum().item())  # readback_in_loop",
        "handed on at main.py:8",
    ),
    "a buffer that is filled again": (
        "Make it once",
        "buffer = torch.ones(4)\nfor number, row in enumerate(rows):  # step\n"
        "    row * buffer.to(device)  # pageable_copy\n"
        "    if number == 30:\n        buffer.fill_(2)",
        "main.py:11 may change buffer",
    ),
    "an upload that is changed": (
        "Make it once",
        "zero = torch.zeros(4)\nfor row in rows:  # step\n    own = zero.to(device)  # pageable_copy\n"
        "    own.add_(row)",
        "changes or keeps own",
    ),
    "an array that is needed whole": (
        "Reduce the array",
        "for row in rows:  # step\n    host = row.cpu().numpy()  # pageable_copy\n    host.max()\nprint(host)",
        "main.py:10 needs the array",
    ),
    "a wait that is timed": (
        "Drop the wait",
        "for row in rows:  # step\n    torch.cuda.synchronize()  # sync_in_loop\n    now = time.time()",
        "reads a clock",
    ),
    "an IterableDataset": (
        "Load batches",
        "class Stream(IterableDataset):\n    def __iter__(self):\n        return iter(torch.ones(20, 1))"
        + loading(data="Stream()"),
        "IterableDataset",
    ),
    "a generator of the dataset's": ("Load batches", loading(before="data.rng = np.random.default_rng()"), "generator"),
    "a dataset that changes in its epoch": (
        "Load batches",
        loading(inside="if batch[0] == 99: data.epoch = 5"),
        "may change the dataset",
    ),
    "a dataset that counts": ("Load batches", loading(fetch="self.epoch += 1"), "changes itself"),
    "persistent workers that miss a change": (
        "Load batches",
        loading(options=", num_workers=1, persistent_workers=True", before="data.epoch = epoch"),
        "may change the dataset",
    ),
}


@pytest.mark.parametrize(("title", "body", "reason"), REFUSED.values(), ids=REFUSED)
def test_an_edit_that_could_change_the_results_is_refused(tmp_path, title, body, reason):
    with pytest.raises(Refusal, match=reason):
        program(tmp_path, body).edited(title, cores=4)


def test_an_upload_loses_its_wait_only_where_no_pinned_buffer_can_be_filled_again(tmp_path):
    edited = program(tmp_path, loading(), observed=False).edited("Upload batches").text("main.py")
    assert "batch.to(device, non_blocking=True)" in edited and "pin_memory=True" in edited
    with pytest.raises(Refusal, match="while its copy is in flight"):
        program(tmp_path, loading(before="buffer = torch.ones(2).pin_memory()"), observed=False).edited(
            "Upload batches"
        )


def test_a_buffer_that_a_method_pins_keeps_the_wait_too(tmp_path):
    body = loading(before="buffer = torch.ones(2).new_empty(2, pin_memory=True)")
    with pytest.raises(Refusal, match="pins a buffer"):
        program(tmp_path, body, observed=False).edited("Upload batches")


def test_a_file_keeps_its_encoding_and_its_line_ends(tmp_path):
    made = Program(tmp_path, "# coding: latin-1\nname = 'é'" + START + MADE["a constant"][1], observed=False)
    (tmp_path / "main.py").write_bytes(made.source.replace("\n", "\r\n").encode("latin-1"))
    edited = made.edited("Make it once").read("main.py")
    assert b"\xe9" in edited and edited.count(b"\n") == edited.count(b"\r\n") and b"weights_on_gpu" in edited


def test_a_run_in_miniature_cuts_an_evaluation_short_but_not_the_batches_of_its_steps(tmp_path):
    source = """
    from torch.utils.data import DataLoader
    loader = DataLoader(range(100))
    before, steps = len(list(loader)), len([_gapline.step() for _ in loader])
    open('counts', 'w').write(f'{before} {steps} {len(list(loader))} {len(list(loader))}')
    """
    Program(tmp_path, source)
    in_a_fork(in_miniature, tmp_path)
    assert (tmp_path / "counts").read_text() == "100 100 24 24"


CHOSEN_ELSEWHERE = {
    "options": "optimizer = torch.optim.Adam([weight], **dict(lr=0.1, foreach=True))",
    "a class": "def make(name):\n    return getattr(torch.optim, name)([weight], 0.1)\noptimizer = make('AdamW')",
}


@pytest.mark.parametrize("making", CHOSEN_ELSEWHERE.values(), ids=CHOSEN_ELSEWHERE)
def test_an_optimizer_that_is_chosen_elsewhere_is_fused_only_if_it_can_be(tmp_path, making):
    body = f"""weight, group = torch.ones(4, device=device, requires_grad=True), 7
{making}
for row in rows:  # step
    (row * weight).sum().backward()
    optimizer.step()  # unfused_optimizer
print(f"{{weight.sum():.3f}}", group, optimizer.param_groups[0].get("fused"))"""
    made = program(tmp_path, body)
    line = next(at for at, text in enumerate(made.source.splitlines(), 1) if "[weight]" in text)
    expected = made.printed()
    edited = made.edited("Fuse", optimizers=(OptimizerFacts(f"main.py:{line}", "Adam", True),))
    assert "fused=True" in edited.text("main.py")
    assert made.printed(edited) == (expected.replace("None", "True") if driver.first_gpu() else expected)
    other = edited.text("main.py").replace("'AdamW'", "'RMSprop'").replace("optim.Adam([", "optim.RMSprop([")
    assert made.printed(edited.with_file("main.py", other)).endswith("None\n")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_ctc_loss_is_observed_with_some_lengths_on_the_host(tmp_path, device):
    source = f"""
        import torch
        layer = torch.nn.LSTM(4, 5).to("{device}")
        x, labels, lengths = (torch.tensor(each).to("{device}") for each in ([[[1.0] * 4] * 2] * 9, [1, 2, 3], [1, 2]))
        for _ in range(100):  # step
            loss = torch.nn.functional.ctc_loss(layer(x)[0].log_softmax(2), labels, torch.full((2,), 9), lengths)
            loss.backward()
    """
    lines = Program(tmp_path, source).evidence().observed.lines
    assert "backward" in lines["main.py:6"].does and ("waits" in lines["main.py:5"].does or device == "cpu")
