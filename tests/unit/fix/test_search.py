"""Which edits the search keeps. A version's step and results are looked up, by the letters that edits have added."""

from types import SimpleNamespace

import pytest

from gapline.capture.interleaving import Timings
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.sources import SourceLine, Sources
from gapline.experiments.laboratory import Checked
from gapline.experiments.search import PatchedProgramFailed, Search


class Laboratory:
    def __init__(self, sources, step_ms, wrong="", warm_up_s=0, planned_steps=1e9):
        self.evidence, self.planned_steps = SimpleNamespace(sources=sources), planned_steps
        self.step_ms, self.wrong, self.warm_up_s, self.timed = step_ms, wrong, warm_up_s, []

    def check(self, versions, draws_otherwise):
        objections = ["its results differ" * bool(set(self.wrong) & set(letters(each))) for each, _ in versions]
        replays = [sum(map(str.isupper, letters(each))) for each, _ in versions]
        return [
            Checked(why, Grade.IDENTICAL, 1, self.warm_up_s * 1e9, n)
            for why, n in zip(objections, replays, strict=True)
        ]

    def time(self, versions, runs):
        self.timed.append([letters(each) for each in versions])
        steps = [self.step_ms[letters(each)] * 1e6 for each in versions]
        return [Timings([ns + 1000 * run * at for run in range(runs)]) for at, ns in enumerate(steps)]


class Drifting(dict):
    """The unchanged program's step is another in each round."""

    def __init__(self, unchanged_ms, **step_ms):
        super().__init__(step_ms)
        self.unchanged_ms = iter(unchanged_ms)

    def __missing__(self, _):
        return next(self.unchanged_ms)


def letters(sources):
    return "".join(sorted(sources.text("main.py")))


def edit(letter):
    def apply(sources):
        assert letter != "x"
        return sources.with_file("main.py", sources.text("main.py") + letter)

    stage = Stage.COPIES if letter == "c" else Stage.KERNELS
    return Edit(letter, SourceLine("main.py", 1), Grade.ROUNDING, apply, stage=stage, replays=letter in "gGH")


@pytest.fixture
def search(tmp_path):
    def search(first, later, step_ms, **facts):
        (tmp_path / "main.py").touch()
        sources = Sources(tmp_path)
        done = Search(Laboratory(sources, step_ms, **facts), sources, Grade.ROUNDING, print)
        done.run(list(map(edit, first)), lambda _: list(map(edit, later)))
        return done

    return search


def test_an_edit_that_a_bottleneck_hid_is_tried_again_and_the_whole_gain_is_measured_directly(search):
    done = search("ab", "a", {"": 10, "a": 10, "b": 5, "ab": 4})
    assert [gain.edit.title for gain in done.gains] == ["b", "a"] and not done.dropped
    assert done.laboratory.timed[-2:] == [["", "b", "ab"], ["", "ab"]]
    assert done.whole.change.estimate == pytest.approx(-0.6, abs=0.001)


def test_an_edit_that_gained_nothing_is_not_timed_again_on_the_same_program(search):
    done = search("ab", "b", {"": 10, "a": 5, "ab": 5})
    assert (letters(done.best), done.laboratory.timed) == ("a", [["", "a", "ab"], ["", "a"]])


@pytest.mark.parametrize("later", ["", "b"])
def test_the_whole_gain_is_of_two_rounds_as_the_hosts_speed_drifts(search, later):
    whole = search("a", later, Drifting([16, 9], a=4, ab=4)).whole
    assert (whole.base_ns, whole.change.estimate) == pytest.approx((12e6, -2 / 3), rel=0.01)


def test_a_patch_that_fails_in_its_last_round_is_not_taken_for_the_unchanged_program(search, monkeypatch):
    def time(self, versions, runs, usual=Laboratory.time):
        return [Timings([1]), Timings([], failure="hung")] if self.timed else usual(self, versions, runs)

    monkeypatch.setattr(Laboratory, "time", time)
    with pytest.raises(PatchedProgramFailed, match="hung"):
        search("a", "", {"": 10, "a": 5})


def test_a_gain_that_the_next_round_takes_back_gives_no_patch(search):
    done = search("a", "", Drifting([10, 7], a=9))
    assert (letters(done.best), done.gains, done.whole) == ("", [], None)
    assert next(iter(done.dropped.values())).startswith("it gains nothing for sure")


def test_a_wrong_edit_is_never_timed_however_quick(search):
    done = search("ab", "", {"": 10, "b": 8}, wrong="a")
    assert (letters(done.best), list(done.dropped.values())) == ("b", ["its results differ"])


def test_a_fault_in_one_edit_loses_no_other(search):
    done = search("xb", "", {"": 10, "b": 8})
    assert (letters(done.best), list(done.dropped.values())) == (
        "b",
        ["gapline failed to make it, with AssertionError"],
    )


def test_a_graph_that_was_never_replayed_has_not_been_checked(search):
    done = search("g", "", {"": 10, "g": 1})
    assert (letters(done.best), done.laboratory.timed) == ("", [])
    assert next(iter(done.dropped.values())).startswith("no graph is replayed")


@pytest.mark.parametrize(("with_c", "kept"), [(5, "Hc"), (10, "G")])
def test_a_graph_is_planned_anew_once_a_copy_has_left_its_way(search, with_c, kept):
    later = "H" if with_c < 10 else ""
    assert letters(search("cG", later, {"": 10, "c": with_c, "G": 8, "Hc": 1}).best) == kept


@pytest.mark.parametrize(("planned_steps", "kept"), [(100, ""), (10_000, "a")])
def test_a_start_up_must_be_paid_back(search, planned_steps, kept):
    assert letters(search("a", "", {"": 10, "a": 5}, warm_up_s=20, planned_steps=planned_steps).best) == kept


@pytest.mark.parametrize("is_offered_again", [False, True])
def test_a_reason_names_the_lines_of_the_users_own_file(tmp_path, is_offered_again):
    def refuse(sources):
        raise Refusal(f"main.py:{sources.text('main.py').split().index('w') + 1} waits, as does lib/main.py:2")

    (tmp_path / "main.py").write_text("w\nz\n")
    sources, line = Sources(tmp_path), SourceLine("main.py", 1)
    adding = Edit("a", line, Grade.ROUNDING, lambda sources: sources.with_file("main.py", "a\nw\nz\n"))
    refused = Edit("b", line, Grade.ROUNDING, refuse)
    done = Search(Laboratory(sources, {"\n\nwz": 10, "\n\n\nawz": 5}), sources, Grade.ROUNDING, print)
    done.run([adding, refused], lambda _: [refused] * is_offered_again)
    assert list(done.dropped.values()) == ["main.py:1 waits, as does lib/main.py:2"]
