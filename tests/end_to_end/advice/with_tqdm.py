from io import StringIO

from tqdm import tqdm


def progress_bar():
    def drawings(**options):
        screen = StringIO()
        assert list(tqdm(range(99), file=screen, miniters=1, **options)) == list(range(99))
        return screen.getvalue().count("\r")

    assert drawings(mininterval=60) <= 2 < drawings(mininterval=0)
