"""Versions take turns."""

from gapline.base.rounds import as_given, back_and_forth, in_turns, shuffled


def test_every_version_has_one_turn_in_each_round():
    assert "".join(in_turns("abc", as_given, rounds=2)) == "abcabc"
    assert "".join(in_turns("abc", back_and_forth, rounds=3)) == "abccbaabc"
    turns = "".join(in_turns("abcdef", shuffled(0), rounds=4))
    rounds = [turns[start : start + 6] for start in range(0, 24, 6)]
    assert len(set(rounds)) == 4 and all(sorted(each) == list("abcdef") for each in rounds)
    assert turns == "".join(in_turns("abcdef", shuffled(0), rounds=4))


def test_who_is_due_follows_from_the_earlier_rounds_and_ends_them():
    left, turns = {"a": 1, "b": 3}, ""
    for version in in_turns("ab", as_given, is_due=lambda version, _: left[version] > 0):
        left[version] -= 1
        turns += version
    assert turns == "abbb"
