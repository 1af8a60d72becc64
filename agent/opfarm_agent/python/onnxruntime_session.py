"""One round on ONNX Runtime: open it, load the model, measure, and finish its files."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from datetime import datetime
from functools import partial
from time import perf_counter_ns

from .arguments import INT64_LIMIT, Arguments, whole_number
from .loop import Steps, TimingLoop
from .onnxruntime_api import PLACEMENT_API, Api, c_strings, require_library
from .onnxruntime_providers import Provider
from .onnxruntime_values import input_value, write_value
from .records import PROTOCOL_VERSION, decode, encode, fail, finish, log, record
from .tensors import InputTensor, read_inputs

_FLAGS = {
    "--library": 1,
    "--require": 1,
    "--provider": 1,
    "--provider-library": 1,
    "--provider-option": 2,
    "--session-option": 2,
    "--dim": 2,
    "--optimization": 1,
    "--log-severity": 1,
    "--log-everything": 0,
    "--load-only": 0,
}
_SEVERITIES = "VIWEF"
_VERBOSE, _WARNING = 0, 2


def _log_message(_: int, severity: int, category: bytes, __: bytes, location: bytes, message: bytes) -> None:
    now = datetime.now().isoformat(" ", "microseconds")
    log(f"{now} [{_SEVERITIES[severity]}:{decode(category)}, {decode(location)}] {decode(message)}")


_LOGGER = CFUNCTYPE(None, c_void_p, c_int, c_char_p, c_char_p, c_char_p, c_char_p)(_log_message)


def main() -> None:
    with suppress(OSError):  # The supervisor kills this group, with whatever a library has left running.
        os.setpgid(0, 0)
    record("hello", protocol=PROTOCOL_VERSION, program="onnxruntime-python")
    arguments = Arguments(sys.argv[1:], _FLAGS)
    model, library = arguments.required("--model"), arguments.required("--library")
    severity = whole_number("--log-severity", arguments.value("--log-severity") or str(_WARNING), 4)
    # QNN's own lines go to the environment's logger, which is otherwise kept quiet: they are legion.
    environment_severity = max(severity, _WARNING)
    if arguments.has("--log-everything"):
        severity = environment_severity = _VERBOSE
    loop = TimingLoop(arguments)
    inputs = read_inputs(arguments)

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for (required,) in arguments.each("--require"):
        require_library(required)
    api = Api(library)
    env = api.get("library", "CreateEnvWithCustomLogger", _LOGGER, None, environment_severity, b"opfarm")
    allocator = api.get("library", "GetAllocatorWithDefaultOptions")
    record("runtime", version=api.release, components={})

    options = _session_options(api, arguments, severity)
    Provider(api, env, arguments).append_to(options)
    session = _load(api, env, model, options)
    if api.version >= PLACEMENT_API:
        _record_placement(api, session)
    if not arguments.has("--load-only"):
        loop.measure(_steps(api, session, allocator, inputs))
    if arguments.has("--profile"):
        _end_profile(api, session, allocator)
    api.function("ReleaseSession")(session)  # QNN's files are whole only after this.
    finish()


def _session_options(api: Api, arguments: Arguments, severity: int) -> int:
    options: int = api.get("options", "CreateSessionOptions")
    call = partial(api.call, "options")
    call("SetSessionLogSeverityLevel", options, severity)
    call("SetIntraOpNumThreads", options, arguments.number("--threads", 0))
    if arguments.has("--optimization"):
        call("SetSessionGraphOptimizationLevel", options, arguments.number("--optimization", 0))
    if arguments.has("--profile"):
        call("EnableProfiling", options, b"profile")
    if api.version >= PLACEMENT_API:
        call("AddSessionConfigEntry", options, b"session.record_ep_graph_assignment_info", b"1")
    for key, value in arguments.each("--session-option"):
        call("AddSessionConfigEntry", options, encode(key), encode(value))
    for name, size in arguments.each("--dim"):
        call(
            "AddFreeDimensionOverrideByName", options, encode(name), whole_number("--dim", size, INT64_LIMIT)
        )
    return options


def _load(api: Api, env: int, model: str, options: int) -> c_void_p:
    session = c_void_p()
    create = partial(api.function("CreateSession"), env, encode(model), options, byref(session))
    began_ns = perf_counter_ns()
    status = create()
    ended_ns = perf_counter_ns()
    api.check("load", status)
    record("loaded", time_ns=ended_ns - began_ns)
    return session


def _record_placement(api: Api, session: c_void_p) -> None:
    partitions, count = POINTER(c_void_p)(), c_size_t()
    status = api.function("Session_GetEpGraphAssignmentInfo")(session, byref(partitions), byref(count))
    if status:  # A minimal build cannot tell, but still runs.
        log(f"opfarm: no placement: {api.message(status)}")
        return
    text = partial(api.get_text, "load")
    for partition in (partitions[index] for index in range(count.value)):
        nodes = [
            {
                "name": text("EpAssignedNode_GetName", node),
                "type": text("EpAssignedNode_GetOperatorType", node),
            }
            for node in api.get_list("load", "EpAssignedSubgraph_GetNodes", partition)
        ]
        record("partition", native_backend=text("EpAssignedSubgraph_GetEpName", partition), nodes=nodes)


def _steps(api: Api, session: c_void_p, allocator: int, inputs: list[InputTensor]) -> Steps:
    input_names = c_strings([tensor.name for tensor in inputs])
    values = (c_void_p * len(inputs))(*[input_value(api, allocator, tensor) for tensor in inputs])
    inputs.clear()  # Our copies would count as the model's memory.
    count = api.get("load", "SessionGetOutputCount", session, result=c_size_t)
    names = [
        api.get_text("load", "SessionGetOutputName", session, index, allocator) for index in range(count)
    ]
    outputs = (c_void_p * count)()
    release = api.function("ReleaseValue")

    def write_outputs() -> None:
        for index, name in enumerate(names):
            write_value(api, index, name, outputs[index])

    def release_outputs() -> None:
        # Each run allocates its outputs, as an application's does; their shapes may differ from run to run.
        for index in range(count):
            release(outputs[index])
            outputs[index] = None

    run = (session, None, input_names, values, len(values), c_strings(names), count, outputs)
    return Steps(
        partial(api.function("Run"), *run), partial(api.check, "run"), write_outputs, release_outputs
    )


def _end_profile(api: Api, session: c_void_p, allocator: int) -> None:
    dated_file = api.get_text("output", "SessionEndProfiling", session, allocator)
    try:
        os.rename(encode(dated_file), b"profile.json")
    except OSError as error:
        fail("output", f"ONNX Runtime wrote no profile: {error.strerror}")
