"""The ways in which torch.profiler's JSON differs between versions, and in which it is broken."""

import gzip
import json
import lzma

import pytest
from support.exports import assert_same_tables, rows, stack_of
from support.kineto import Kineto

import gapline
from kineto_tidy import document, files
from trace_tables import limits
from trace_tables.kernel_names import short_name


@pytest.fixture
def made():
    made = Kineto()
    made.launch(0, 10, 20)
    return made


def read(folder, content):
    (folder / "trace").write_bytes(content.encode() if isinstance(content, str) else content)
    return gapline.read(folder / "trace")


@pytest.mark.parametrize("block", [37, 500])
def test_packing_layout_and_blocks_change_nothing(made, tmp_path, monkeypatch, block):
    for step in range(1, 9):
        made.launch(30 * step, 30 * step + 5, 30 * step + 9, name='é"}, {"ph": "X"}, {', deep=[{"a": 1}, {"b": 2}])
    whole, text = made.read(tmp_path), made.text().encode()
    assert len(whole.kernels) == 9
    monkeypatch.setattr(document, "_BLOCK_BYTES", block)
    after = json.dumps({"traceEvents": made.events, "other": [{"a": 1}, {"b": 2}]}, ensure_ascii=False)
    for content in (gzip.compress(text), lzma.compress(text), b"\xef\xbb\xbf" + text, json.dumps(made.events), after):
        assert_same_tables(read(tmp_path, content), whole)


def test_nanoseconds_are_exact_far_from_zero(tmp_path):
    kernel = '{"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": "stream 7", "ts": %s, "dur": 0.001}'
    trace = read(tmp_path, f"[{kernel % '1712345678901234.567'}, {kernel % '1712345678901234.570'}]")
    assert rows(trace.kernels, "start_ns", "end_ns", "stream") == [[0, 1, 7], [3, 4, 7]]
    assert ["epoch_ns", "1712345678901234567"] in rows(trace.meta, "name", "value")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:-30], r"truncated.*line \d+"),
        (lambda text: text[:-2], "truncated"),
        (lambda text: gzip.compress(text.encode() + b" " * 999)[:-12], "truncated"),
        (lambda text: text.replace('"k"', "k k"), r"malformed.*line 18, near .*k k"),
        (lambda text: text + text, "malformed"),
        (lambda text: text.replace('"ts": 10', '"ts": []'), r"wrong type.*traceEvents\[1\]\.ts"),
        (lambda text: '{"nodes": []}', "no traceEvents"),
        (lambda text: "[]", "no event"),
        (lambda text: text.replace('"kernel"', '"gpu_user_annotation"'), "1 launch but no kernels"),
    ],
)
@pytest.mark.parametrize("block", [64, 1 << 20])
def test_a_broken_file_is_refused_with_its_place(made, tmp_path, monkeypatch, spoil, cause, block):
    monkeypatch.setattr(document, "_BLOCK_BYTES", block)
    with pytest.raises(gapline.GaplineError, match=cause):
        read(tmp_path, spoil(made.text()))


@pytest.mark.parametrize("name", ['a "b" c', '"a", b', "a\\m", "a\\u", "a\\", 'f("x"}', "a\x01\tb", 'é\\x"'])
@pytest.mark.parametrize("indent", [None, 1])
def test_a_name_that_kineto_did_not_escape_is_read_as_it_was_written(made, tmp_path, monkeypatch, name, indent):
    monkeypatch.setattr(document, "_BLOCK_BYTES", 300)
    made.launch(30, 40, 50, name="NAME", note="NAME")
    made.launch(60, 70, 80, name='escaped "well"')
    text = json.dumps({"traceEvents": made.events, "traceName": "NAME.json"}, indent=indent)
    assert read(tmp_path, text.replace("NAME", name)).kernels.full_name.tolist() == ["k", name, 'escaped "well"']


def test_a_comma_after_the_last_event_is_passed_over(made, tmp_path):
    assert len(read(tmp_path, made.text().replace("}\n ]", "},\n ]")).kernels) == 1


def test_a_bare_backslash_that_json_takes_for_an_escape_is_still_a_separator(made, tmp_path):
    made.add("python_function", "NAME", 0, 5)
    assert read(tmp_path, made.text().replace("NAME", r"jobs\train.py(8): f")).calls.location[0] == "jobs/train.py:8"


@pytest.mark.parametrize(
    ("names", "expected"), [(["MI300X"], "MI300X"), (["MI300X"] * 2, "MI300X"), (["A", "B"], ""), ([""], "AMD GPU")]
)
def test_a_rocm_card_is_named_though_its_number_is_not_in_the_header(made, tmp_path, names, expected):
    made.events[1]["args"]["device"] = 2
    made.header["deviceProperties"] = [{"id": n, "name": name, "warpSize": 64} for n, name in enumerate(names)]
    assert made.read(tmp_path).devices.name[0].partition(" with")[0] == expected


@pytest.mark.parametrize(
    ("which", "start", "end"),
    [(3, 30_005, 60_000_000), (9, 90_005, 3_000_000), (3, -5_000_000, 30_900), (3, 30_005, 95_000), (0, 5, 18e12)],
    ids=["a minute long", "the last", "begun long before", "over later launches", "wrapped around"],
)
def test_an_impossible_duration_is_set_aside_and_said(tmp_path, which, start, end):
    made = Kineto()
    for step in range(10):
        made.launch(10_000 * step, *((start, end) if step == which else (10_000 * step + 5, 10_000 * step + 900)))
    made.call("hipDeviceSynchronize", 90_010, 90_905)
    trace = made.read(tmp_path)
    assert (len(trace.kernels), trace.devices.busy_ns[0]) == (9, 9 * 895_000)
    assert ["impossible_times", 1] in rows(trace.health, "check", "count")


def test_a_long_kernel_with_work_queued_behind_it_or_a_graphs_branches_beside_it_is_possible(tmp_path):
    made = Kineto()
    made.launch(0, 5, 9_000_000)
    for node in range(20):
        made.add("kernel", "branch", 10 + node, 11 + node, 7, 0, device=0, stream=7, correlation=1)
        made.launch(10 + node, 9_000_000 + node, 9_000_001 + node)
    made.call("cudaDeviceSynchronize", 50, 9_000_030)
    assert made.read(tmp_path).health.empty


@pytest.mark.parametrize("limit", ["UNPACKED_BYTES", "JSON_VALUE_BYTES"])
def test_sizes_are_limited(made, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(document, "_BLOCK_BYTES", 64)
    monkeypatch.setattr(limits, limit, 1000)
    made.launch(30, 40, 50, name="k" * 2000)
    with pytest.raises(gapline.GaplineError, match="limit"):
        made.read(tmp_path)


def test_what_is_left_out_is_said(made, tmp_path):
    made.launch(30, -(10**12), 50)
    made.launch(60, 70, 65)
    made.add("mtia_kernel", "k", 0, 5)
    made.header["schemaVersion"] = 2
    assert rows(made.read(tmp_path).health, "check", "count") == [
        ["unknown_schema", 0],
        ["unknown_events", 1],
        ["launches_without_kernels", 2],
        ["invalid_rows", 1],
        ["impossible_times", 1],
    ]


def test_processes_whose_kernels_cannot_be_told_apart_are_refused(made, tmp_path):
    other = Kineto(pid=2)
    other.launch(0, 10, 20)
    made.events += other.events
    with pytest.raises(gapline.GaplineError, match="several processes"):
        made.read(tmp_path)


def test_a_call_that_the_profiler_cannot_name_is_a_launch_if_it_ran_a_kernel(made, tmp_path):
    made.events[0]["name"] = "INVALID"
    made.call("INVALID", 30, 31)
    assert made.read(tmp_path).calls.kind.tolist() == ["launch", "other"]


def test_an_unnamed_stream_is_that_of_the_last_work_if_the_wait_outlasted_it(made, tmp_path):
    made.call("cudaStreamSynchronize", 2, 21)
    made.launch(30, 40, 900, stream=9)
    made.call("cudaStreamSynchronize", 32, 33)
    assert made.read(tmp_path).syncs.stream.tolist() == [7, -1]


def test_a_stream_waits_for_the_record_that_the_trace_names(made, tmp_path):
    record, wait = made.call("cudaEventRecord", 2, 3), made.call("cudaStreamWaitEvent", 4, 5)
    named = {"wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": record}
    made.add("cuda_sync", "Stream Wait Event", 4, 5, 9, 0, stream=9, correlation=wait, **named)
    assert rows(made.read(tmp_path).calls, "stream", "record") == [[7, -1], [7, -1], [9, 1]]


def test_a_call_is_at_the_innermost_frame_of_the_users_own(made, tmp_path):
    for name in ("train.py(3): <module>", "net/model.py(8): forward", "torch/nn/x.py(5): f", "<built-in g at 0x7f>"):
        made.add("python_function", name, 0, 5)
    made.call("cudaDeviceSynchronize", 6, 21)
    trace = made.read(tmp_path)
    assert trace.calls.location.tolist() == ["net/model.py:8", ""]
    assert stack_of(trace, trace.calls.frame[0])[2:] == [("torch/nn/x.py", 5, "f"), ("", -1, "<built-in g>")]
    assert not trace.frames.exact.any()


@pytest.mark.parametrize(
    ("path", "file", "own"),
    [
        ("./train.py", "train.py", True),
        ("/home/me/torch_things/a.py", "/home/me/torch_things/a.py", True),
        ("profile.py", "profile.py", True),
        ("threading.py", "threading.py", False),
        ("timm/models/resnet.py", "timm/models/resnet.py", False),
        ("/opt/lib/python3.9/site-packages/rare/a.py", "rare/a.py", False),
        ("/usr/lib/python3.9/runpy.py", "runpy.py", False),
        ("<frozen runpy>", "<frozen runpy>", False),
        ("/tmp/torchinductor_me/ab/c.py", "/tmp/torchinductor_me/ab/c.py", False),
    ],
)
def test_whose_a_file_is(path, file, own):
    assert files.describe(path, scripts={"profile.py"}) == (file, own)


@pytest.mark.parametrize(
    ("signature", "name"),
    [
        ("void at::native::(anonymous namespace)::norm<float, f(int)::{lambda()#1}>(int, A<B>)", "norm"),
        ("std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(Params<T>)", "kernel"),
        ("Cijk_Ailk_MT64x64.kd", "Cijk_Ailk_MT64x64"),
        ("ncclDevKernel_Generic(ncclDevComm*) [clone .kd]", "ncclDevKernel_Generic"),
    ],
)
def test_short_names(signature, name):
    assert short_name(signature) == name
