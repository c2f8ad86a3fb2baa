from torch.testing import assert_close
from torchmetrics.classification import MulticlassAccuracy
from with_torch import DATA, _waits


def no_validation():
    scores, labels = DATA.view(-1, 4).cuda(), (DATA[::4] * 4).long().cuda()
    plain = MulticlassAccuracy(4, average="micro").cuda()
    fixed = MulticlassAccuracy(4, average="micro", validate_args=False).cuda()
    assert _waits(lambda: plain.update(scores, labels)) and not _waits(lambda: fixed.update(scores, labels))
    assert_close(fixed.compute(), plain.compute())
