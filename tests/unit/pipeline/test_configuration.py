import re

import pytest

from gapline import GaplineError, settings
from gapline.base import bundled
from gapline.pipeline.project import Project

TYPED = """\
processes: 5
time_limit_s: 1e3
commands:
  blur:
    description: Flou à la main
    run: ./blur --size {n} --x {block[0]} --y {block[1]}
    grid:
      n: [1e6, 2_000]
      block: [32x8]
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def written(content, given=None):
        settings.FILE.parent.mkdir(exist_ok=True)
        settings.FILE.write_bytes(content.encode() if isinstance(content, str) else content)
        return settings.load(settings.project_files(), given)

    return written


def command_lines(configuration):
    return [" ".join(case["words"]) for entry in configuration.commands.values() for case in entry["cases"]]


def test_the_shipped_file_holds_the_defaults():
    assert settings.load([bundled.folder() / settings.FILE]) == settings.Settings()


def test_the_examples_in_the_shipped_file_and_the_manual_are_valid(load):
    shipped = (bundled.folder() / settings.FILE).read_text().replace("\n  # ", "\n  ")
    assert list(load(shipped).commands) == ["train", "solver"]
    pages = [
        (bundled.folder() / f"docs/{name}.md").read_text() for name in ("reference/configuration", "guide/project")
    ]
    examples = [text for page in pages for text in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)]
    assert examples
    assert all(load(text).commands for text in examples)


@pytest.mark.parametrize(
    "saved",
    [
        TYPED,
        TYPED.encode("utf-8-sig"),
        TYPED.encode("utf-16"),
        TYPED.encode("cp1252"),
        TYPED.replace("\n", "\r\n"),
        TYPED.replace("  ", "\xa0\xa0"),
        TYPED.replace("1e6", "1_000_000"),
        TYPED.replace("1e6", "1.0E+6"),
        *(TYPED.replace("[32x8]", form) for form in ("32x8", "[[32, 8]]", "[32, 8]", "32 × 8", "'32x8'", "(32, 8)")),
        TYPED.replace(": 5", ": '5'"),
    ],
)
def test_each_way_to_type_it_means_the_same(load, saved):
    configuration = load(saved)
    assert (configuration.processes, configuration.time_limit_s) == (5, 1000)
    assert command_lines(configuration) == ["./blur --size 1000000 --x 32 --y 8", "./blur --size 2000 --x 32 --y 8"]
    assert configuration.commands["blur"]["description"] == "Flou à la main"


def test_other_values_reach_the_command_as_typed(load):
    typed = ["1e-3", "1.10", "010", "no", "0x10", "12:30", "2.0", "2026-01-02"]
    configuration = load(f"commands: {{a: {{run: 'a {{v}}', grid: {{v: [{', '.join(typed)}, '1e6', '0,1']}}}}}}")
    assert command_lines(configuration) == [f"a {value}" for value in (*typed, "1e6", "0,1")]


def test_a_value_stays_one_argument_and_other_braces_stay(load):
    text = "commands:\n a:\n  run: [sh, -c, '${HOME} {{v}} {1,2}', '{v}']\n  grid: {v: 'x; y {v}'}\n  env: {V: '{v}'}"
    (case,) = load(text).commands["a"]["cases"]
    assert case["words"] == ["sh", "-c", "${HOME} {v} {1,2}", "x; y {v}"]
    assert case["env"] == {"V": "x; y {v}"}


def test_a_harness_workload_gets_numbers_and_shapes(load):
    configuration = load("workloads: {blur: {n: 1e6, m: 1_000, a: 32x8, b: [32, 8], rate: 1e-3, kind: box}}")
    expected = {"n": 1_000_000, "m": 1000, "a": [32, 8], "b": [32, 8], "rate": 0.001, "kind": "box"}
    assert repr(configuration.workloads["blur"]) == repr(expected)


def test_anchors_share_keys_between_commands(load):
    text = "commands:\n  a: &base\n    run: a {n}\n    grid: {n: [1, 2]}\n  b:\n    <<: *base\n    run: b {n}"
    assert command_lines(load(text)) == ["a 1", "a 2", "b 1", "b 2"]


def test_the_command_line_wins_and_is_checked_too(load):
    assert load(TYPED, {"processes": 2, "mode": "replay"}).processes == 2
    with pytest.raises(GaplineError, match=r"--config, mod: .*Did you mean mode\?"):
        load(TYPED, {"mod": "replay"})


def test_a_shared_file_is_read_under_its_own_key(load):
    assert load("samples: samples.tsv\ngapline:\n  processes: 7").processes == 7


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("mode: auto\nproceses: 3", "line 2, proceses: there is no such key. Did you mean processes?"),
        ("time-limit: 3", "Did you mean time_limit_s?"),
        ("mode: repaly", "line 1, mode: 'repaly' is unknown. Did you mean replay?"),
        ("processes: 1", "processes: it is 1, and must be a whole number of 2 or more"),
        ("processes: 2.5", "it is 2.5, and must be a whole number"),
        ("time_limit_s: 5 min", "it is '5 min', and must be a number of seconds"),
        ("time_limit_s: .nan", "must be a number of seconds"),
        ("mode: live\nmode: auto", "line 2, mode: it is on line 1 already"),
        ("```yaml\nmode: auto\n```", "line 1: this is not YAML (found character '`' that cannot start any token). Rem"),
        ("- mode", "must be a mapping"),
        ("commands:\n\ta: b", "line 2: this is not YAML (found character '\\t' that cannot start any token). Use sp"),
        ("commands:\n  a:", "commands.a: it is empty, and must be a command line"),
        (
            "commands:\n  a:\n    run: a\n    gird: {}",
            "line 4, commands.a.gird: there is no such key. Did you mean grid?",
        ),
        ("commands:\n  a:\n    run: a\ngrid: {}", "It belongs under a command's name"),
        ("commands: {a: {grid: {n: 1}}}", "commands.a: it needs the key run"),
        ("commands: {a: {run: 'a {bach}', grid: {batch: 1}}}", "{bach} is not in the grid. Did you mean batch?"),
        ("commands: {a: {run: a, grid: {n: [1]}}}", "commands.a.grid.n: nothing uses it"),
        ("commands: {a: {run: 'a {n}', grid: {n: []}}}", "it is empty, and must be a list of one value or more"),
        ("commands: {a: {run: 'a {n}', grid: {n: [1,000,000]}}}", "a comma inside a number splits it"),
        ("commands: {a: {run: 'a {n}', grid: {n: [(32, 8)]}}}", "Write 32x8 or [32, 8]"),
        ("commands: {a: {run: 'a {n}', grid: {n: [1e3, 1000]}}}", "it holds 1000 twice"),
        ("commands: {a: {run: 'a {n[1]}', grid: {n: [32x8, 4]}}}", "4 is not a shape of 2 sides"),
        ("commands:\n a:\n  run: a {n}\n  grid:\n   n: 32, 64", "line 5, commands.a.grid.n: 32, 64 is unclear"),
        ("commands: {a: a > log}", "no shell runs this, so > would be an argument"),
        ("commands: {a: a $HOME}", "no shell runs this"),
        ("commands: {a: a ~/data}", "no shell runs this, so ~/data would be an argument"),
        ("commands: {a: N=2 a}", "Put N under the key env"),
        ("commands: {a: a 'b}", "no closing quotation"),
        ("commands: &a {a: *a}", "holds itself"),
    ],
)
def test_a_mistake_is_named_with_its_place(load, text, said):
    with pytest.raises(GaplineError) as error:
        load(text)
    assert str(error.value).startswith("config/config.yaml")
    assert said in str(error.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("workloads: {blurr: {n: 1}}", "workloads.blurr: workloads/ has no such script. Did you mean blur?"),
        ("commands: {blur: a}", "workloads/blur.py has that name"),
        ("commands: {all: a}", "reports/all is taken"),
        ("commands: {../a: a}", "a workload's name may hold"),
        ("commands: {a: {run: a, sources: '*.cu'}}", "*.cu matches no file"),
    ],
)
def test_an_entry_must_fit_the_project(load, tmp_path, text, said):
    (tmp_path / "workloads").mkdir()
    (tmp_path / "workloads/blur.py").touch()
    with pytest.raises(GaplineError, match=re.escape(said)):
        _ = Project(given=load(text)).workloads
