from torch.testing import assert_close
from torchmetrics.classification import MulticlassAccuracy
from with_torch import DATA, _waits


def no_validation():
    guesses, labels = DATA.view(-1, 4).argmax(1).cuda(), (DATA[::4] * 4).long().cuda()
    plain = MulticlassAccuracy(4, average="micro").cuda()
    fixed = MulticlassAccuracy(4, average="micro", validate_args=False).cuda()
    assert _waits(lambda: plain.update(guesses, labels)) and not _waits(lambda: fixed.update(guesses, labels))
    assert_close(fixed.compute(), plain.compute())
