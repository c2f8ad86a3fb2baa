"""The ways in which exports differ between versions and platforms, and in which they mislead."""

import pytest
from support.exports import KERNEL, Export, assert_same_tables, global_id, recorded, rows, unpacked

import gapline
from trace_tables import api


def name_stream_and_event(export, table, correlation, stream, event):
    ids = {"correlationId": correlation, "globalPid": global_id(1), "contextId": 1}
    export.add(f"CUPTI_ACTIVITY_KIND_{table}", streamId=stream, eventId=event, **ids)


@pytest.mark.parametrize(
    ("recorded_name", "name", "kind"),
    [
        ("cudaLaunchKernel_ptsz_v7000", "cudaLaunchKernel", "launch"),
        ("cudaLaunch_v3020", "cudaLaunch", "launch"),
        ("cudaLaunchKernelExC_v11060", "cudaLaunchKernelExC", "launch"),
        ("cuLaunchCooperativeKernel", "cuLaunchCooperativeKernel", "launch"),
        ("cudaLaunchHostFunc_v10000", "cudaLaunchHostFunc", "host_function"),
        ("cuStreamAddCallback_ptsz", "cuStreamAddCallback", "host_function"),
        ("cudaExecutionCtxSynchronize_v13010", "cudaExecutionCtxSynchronize", "wait"),
        ("cudaExecutionCtxRecordEvent_v13010", "cudaExecutionCtxRecordEvent", "event_record"),
        ("cudaExecutionCtxWaitEvent_v13010", "cudaExecutionCtxWaitEvent", "stream_wait"),
        ("hipExtModuleLaunchKernel", "hipExtModuleLaunchKernel", "launch"),
        ("hipModuleLoadData", "hipModuleLoadData", "load"),
        ("hipHostMalloc", "hipHostMalloc", "alloc"),
        ("cuGraphLaunch_ptsz", "cuGraphLaunch", "graph_launch"),
        ("cuMemcpyDtoH_v2_ptds", "cuMemcpyDtoH", "copy"),
        ("cudaGraphAddMemcpyNode_v10000", "cudaGraphAddMemcpyNode", "other"),
        ("cuMemsetD8Async", "cuMemsetD8Async", "memset"),
        ("cudaThreadSynchronize_v3020", "cudaThreadSynchronize", "wait"),
        ("cuCtxSynchronize_v2", "cuCtxSynchronize", "wait"),
        ("cudaEventQuery_v3020", "cudaEventQuery", "query"),
        ("cudaStreamWaitEvent_v3020", "cudaStreamWaitEvent", "stream_wait"),
        ("cudaEventRecordWithFlags_v11010", "cudaEventRecordWithFlags", "event_record"),
        ("cudaStreamGetCaptureInfo_v2_v11030", "cudaStreamGetCaptureInfo", "query"),
        ("cuMemAllocFromPoolAsync", "cuMemAllocFromPoolAsync", "alloc"),
        ("cudaHostRegister_v4000", "cudaHostRegister", "alloc"),
        ("cuMemFreeHost", "cuMemFreeHost", "free"),
        ("cuLibraryLoadData", "cuLibraryLoadData", "load"),
    ],
)
def test_api_names(recorded_name, name, kind):
    assert (api.bare(recorded_name), api.kind(name)) == (name, kind)


def test_a_newer_schema_is_read(tmp_path):
    sql = f"""
        CREATE TABLE newer AS SELECT 'x' AS added, * FROM {KERNEL}; DROP TABLE {KERNEL};
        ALTER TABLE newer RENAME TO {KERNEL}; CREATE TABLE UNHEARD_OF (start);
        CREATE TABLE CUPTI_ACTIVITY_KIND_MEMSET (start);
        CREATE INDEX backwards ON NVTX_EVENTS (text, start DESC);
        UPDATE META_DATA_EXPORT SET value = '3.99.0' WHERE name = 'EXPORT_SCHEMA_VERSION';
    """
    assert_same_tables(gapline.read(unpacked("multi", tmp_path, sql)), recorded("multi"), but=["meta"])


def test_the_schema_of_2020(tmp_path):
    sql = """
        UPDATE NVTX_EVENTS SET text = coalesce(text, (SELECT value FROM StringIds WHERE id = textId));
        CREATE TABLE older AS SELECT start, [end], eventType, text, globalTid, domainId FROM NVTX_EVENTS;
        DROP TABLE NVTX_EVENTS; ALTER TABLE older RENAME TO NVTX_EVENTS;
        CREATE TABLE TARGET_INFO_CUDA_GPU AS SELECT 0 AS deviceId, 'V100' AS name, 80 AS numMultiprocessors;
    """
    absent = "TARGET_INFO_GPU TARGET_INFO_CUDA_DEVICE META_DATA_EXPORT DIAGNOSTIC_EVENT ENUM_CUDA_MEMCPY_OPER"
    sql += "".join(f"DROP TABLE {table};" for table in absent.split())
    trace = gapline.read(unpacked("multi", tmp_path, sql))
    assert_same_tables(trace, recorded("multi"), but=["meta", "devices", "health"])
    assert rows(trace.devices, "name", "sm_count", "max_warps_per_sm") == [["V100", 80, -1]]


def test_text_that_is_not_utf8(tmp_path):
    sql = """
        UPDATE StringIds SET value = CAST(x'6bff' AS TEXT) WHERE value LIKE 'cupy_negative%';
        UPDATE NVTX_EVENTS SET text = CAST(x'e9' AS TEXT) WHERE text = 'workers';
        UPDATE TARGET_INFO_SYSTEM_ENV SET value = CAST(x'fffe' AS TEXT);
    """
    trace = gapline.read(unpacked("multi", tmp_path, sql))
    assert (set(trace.kernels.name), set(trace.ranges.domain)) == ({"k\ufffd"}, {"", "\ufffd"})


def two_ranks_on_ordinal_zero():
    export = Export()
    export.launch(0, 10, 30, (1, 1))
    export.launch(0, 20, 40, (2, 2))
    for gpu in (0, 1):
        export.add("TARGET_INFO_GPU", id=gpu, cuDevice=gpu, name=f"GPU {gpu}", smCount=8)
    return export


def test_each_process_may_see_another_gpu_as_its_first(tmp_path):
    export = two_ranks_on_ordinal_zero()
    for pid, gpu in ((1, 1), (2, 0)):
        export.add("TARGET_INFO_CUDA_DEVICE", pid=pid, cudaId=0, gpuId=gpu)
    trace = export.read(tmp_path)
    assert rows(trace.devices, "name", "start_ns", "busy_ns") == [["GPU 0", 20, 20], ["GPU 1", 10, 20]]
    assert trace.health.empty


def test_an_export_that_cannot_tell_the_gpus_apart_says_so(tmp_path):
    assert two_ranks_on_ordinal_zero().read(tmp_path).health.check.tolist() == ["unsure_devices"]


@pytest.mark.parametrize("ordinal", [0, -1, None])
def test_other_adapters_on_windows_are_not_the_gpu(tmp_path, ordinal):
    export = Export()
    export.launch(0, 10, 30)
    export.add("TARGET_INFO_GPU", id=0, cuDevice=ordinal, name="Intel(R) UHD Graphics", smCount=0)
    export.add("TARGET_INFO_GPU", id=1, cuDevice=0, name="GeForce", smCount=30)
    export.add("TARGET_INFO_GPU", id=2, cuDevice=ordinal, name="Microsoft Basic Render Driver", smCount=None)
    assert rows(export.read(tmp_path).devices, "device", "name") == [[1, "GeForce"]]


def test_a_wait_is_on_the_device_of_its_context(tmp_path):
    export = Export()
    export.launch(0, 10, 20, device=0)
    export.launch(2, 10, 20, device=1, stream=9)
    name_stream_and_event(export, "SYNCHRONIZATION", export.call("cudaDeviceSynchronize", 4, 21), 2**32 - 1, 2**32 - 1)
    assert rows(export.read(tmp_path).syncs, "device", "stream", "event") == [[-1, -1, -1]]
    export.add("TARGET_INFO_CUDA_CONTEXT_INFO", processId=1, contextId=1, deviceId=1, nullStreamId=9)
    assert export.read(tmp_path).syncs.device.tolist() == [1]


def test_a_reused_correlation_id_means_the_latest_call(tmp_path):
    export = Export()
    for time in (0, 100, 200):
        export.kernel(time + 10, time + 20, export.call("cuLaunchKernel", time, time + 5, correlation=5))
    assert export.read(tmp_path).kernels.call.tolist() == [0, 1, 2]


def test_a_driver_call_inside_a_runtime_call(tmp_path):
    export = Export()
    export.launch(-10, -5, 0)
    export.call("cudaLaunchKernel", 0, 20)
    export.call("cuModuleLoadData", 2, 8)
    export.kernel(25, 30, export.call("cuLaunchKernel", 10, 18))
    trace = export.read(tmp_path)
    assert trace.calls.nested.tolist() == [False, False, True, True]
    assert trace.health.empty
    assert trace.gaps.duration_ns.sum() == 25


def test_only_launches_that_should_have_run_are_missed(tmp_path):
    export = Export()
    export.launch(0, 1, 2)
    export.call("cudaLaunchKernel", 10, 11, result=9)
    export.call("cudaStreamBeginCapture", 20, 21)
    export.call("cudaLaunchKernel", 22, 23, thread=(1, 2))
    export.call("cudaLaunchKernel", 24, 25, thread=(2, 2))
    export.call("cudaStreamEndCapture", 26, 27)
    export.call("cudaGraphLaunch", 30, 31)
    export.call("cudaEventQuery", 32, 33, result=600)
    trace = export.read(tmp_path)
    assert trace.calls.start_ns[trace.calls.captured].tolist() == [22]
    assert rows(trace.health, "check", "pid", "count") == [
        ["launches_without_kernels", 1, 1],
        ["launches_without_kernels", 2, 1],
        ["failed_calls", 1, 1],
    ]


def test_diagnostics_are_judged_by_their_words(tmp_path):
    export = Export()
    export.launch(0, 1, 2)
    for text in (
        "Not all CUDA events might have been collected.",
        "Number of incomplete CUPTI events dropped: 51. Incomplete events appear when",
        "CUPTI dropped 7 records. Some CUPTI events might be missing.",
    ):
        export.add("DIAGNOSTIC_EVENT", globalPid=global_id(1), text=text)
    assert rows(export.read(tmp_path).health, "check", "severity", "count") == [["dropped_events", "warning", 58]]


def test_a_range_with_no_end_holds_all_that_follows(tmp_path):
    export = Export()
    export.nvtx("open", -5)
    export.launch(50, 60, 70)
    trace = export.read(tmp_path)
    assert (trace.kernels.range.tolist(), trace.ranges.closed.tolist()) == (["open"], [False])


def test_a_stream_held_by_an_event_on_another_gpu(tmp_path):
    export = Export()
    export.launch(0, 5, 10, device=1, stream=9)
    export.launch(1, 5, 500)
    name_stream_and_event(export, "CUDA_EVENT", export.call("cudaEventRecord", 2, 3), 7, 4)
    name_stream_and_event(export, "SYNCHRONIZATION", export.call("cudaStreamWaitEvent", 3, 4), 9, 4)
    export.launch(4, 503, 510, device=1, stream=9)
    export.launch(5, 512, 520, device=1, stream=9)
    trace = export.read(tmp_path)
    assert rows(trace.gaps, "device", "cause", "duration_ns") == [[1, "dependency", 493], [1, "queued", 2]]
    assert trace.calls.record.tolist() == [-1, -1, -1, 2, -1, -1]
    assert trace.syncs.empty


def test_lazy_loading_within_a_launch_is_not_launch_overhead(tmp_path):
    export = Export()
    export.launch(-5, -2, 0)
    export.kernel(100, 110, export.call("cudaLaunchKernel", 0, 100))
    ids = {"globalTid": global_id(1, 1), "nameId": export.string("Lazy Function Loading")}
    export.add("CUPTI_ACTIVITY_KIND_OVERHEAD", start=10, end=90, **ids)
    assert rows(export.read(tmp_path).gaps, "cause", "duration_ns") == [["launch", 10], ["load", 80], ["launch", 10]]


def test_only_a_graphs_first_node_is_held_by_an_event(tmp_path):
    export = Export()
    export.launch(0, 5, 10)
    name_stream_and_event(export, "SYNCHRONIZATION", export.call("cudaStreamWaitEvent", 3, 4), 9, 4)
    launch = export.call("cudaGraphLaunch", 4, 5)
    export.copy(100, 110, launch, stream=9)
    export.kernel(112, 120, launch, stream=11)
    trace = export.read(tmp_path)
    assert (trace.gaps.cause.tolist(), trace.calls.stream[2]) == (["dependency", "queued"], 9)


@pytest.mark.parametrize(("stored", "shown"), [("52510517", "525.105.17"), ("5355403", "535.54.03"), ("560.94",) * 2])
def test_a_drivers_version_has_its_dots(tmp_path, stored, shown):
    sql = f"UPDATE TARGET_INFO_SYSTEM_ENV SET value = '{stored}' WHERE name = 'NvDriverVersion'"
    assert ["driver_version", shown] in gapline.read(unpacked("multi", tmp_path, sql)).meta.to_numpy().tolist()
