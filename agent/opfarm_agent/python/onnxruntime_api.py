"""ONNX Runtime's C API: a table of functions that only ever grows, so a slot's number is its name."""

from __future__ import annotations

import ctypes
import glob
import os
import site
import sys
from contextlib import suppress
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_size_t, c_uint32, c_void_p
from typing import Any, Iterator, Sequence

from .records import decode, encode, fail

OLDEST_API = 15
PLUGIN_API = 22
PLACEMENT_API = 24

_LOADED = b"+"
_TYPES = {"p": c_void_p, "s": c_char_p, "i": ctypes.c_int, "l": ctypes.c_int64, "z": c_size_t, "v": None}

# Each function's slot, then its result and arguments as letters of _TYPES.
FUNCTIONS = {
    "GetErrorMessage": (2, "s:p"),
    "CreateEnvWithCustomLogger": (4, "p:ppisp"),
    "CreateSession": (7, "p:pspp"),
    "Run": (9, "p:ppppzpzp"),
    "CreateSessionOptions": (10, "p:p"),
    "EnableProfiling": (14, "p:ps"),
    "SetSessionLogSeverityLevel": (22, "p:pi"),
    "SetSessionGraphOptimizationLevel": (23, "p:pi"),
    "SetIntraOpNumThreads": (24, "p:pi"),
    "SessionGetOutputCount": (31, "p:pp"),
    "SessionGetOutputName": (37, "p:pzpp"),
    "CreateTensorAsOrtValue": (48, "p:ppzip"),
    "IsTensor": (50, "p:pp"),
    "GetTensorMutableData": (51, "p:pp"),
    "FillStringTensor": (52, "p:ppz"),
    "GetTensorElementType": (60, "p:pp"),
    "GetDimensionsCount": (61, "p:pp"),
    "GetDimensions": (62, "p:ppz"),
    "GetTensorTypeAndShape": (65, "p:pp"),
    "GetAllocatorWithDefaultOptions": (78, "p:p"),
    "CreateValue": (82, "p:pzip"),
    "ReleaseSession": (95, "v:p"),
    "ReleaseValue": (96, "v:p"),
    "SessionEndProfiling": (110, "p:ppp"),
    "AddFreeDimensionOverrideByName": (124, "p:psl"),
    "GetStringTensorElementLength": (127, "p:pzp"),
    "GetStringTensorElement": (128, "p:pzzp"),
    "AddSessionConfigEntry": (130, "p:pss"),
    "SessionOptionsAppendExecutionProvider_TensorRT_V2": (170, "p:pp"),
    "CreateTensorRTProviderOptions": (171, "p:p"),
    "UpdateTensorRTProviderOptions": (172, "p:pppz"),
    "HasValue": (192, "p:pp"),
    "SessionOptionsAppendExecutionProvider_CUDA_V2": (204, "p:pp"),
    "CreateCUDAProviderOptions": (205, "p:p"),
    "UpdateCUDAProviderOptions": (206, "p:pppz"),
    "SessionOptionsAppendExecutionProvider": (216, "p:psppz"),
    "SessionOptionsAppendExecutionProvider_CANN": (220, "p:pp"),
    "CreateCANNProviderOptions": (221, "p:p"),
    "UpdateCANNProviderOptions": (222, "p:pppz"),
    "SessionOptionsAppendExecutionProvider_Dnnl": (239, "p:pp"),
    "CreateDnnlProviderOptions": (240, "p:p"),
    "UpdateDnnlProviderOptions": (241, "p:pppz"),
    "RegisterExecutionProviderLibrary": (301, "p:pss"),
    "GetEpDevices": (303, "p:ppp"),
    "SessionOptionsAppendExecutionProvider_V2": (304, "p:pppzppz"),
    "EpDevice_EpName": (312, "s:p"),
    "Session_GetEpGraphAssignmentInfo": (407, "p:ppp"),
    "EpAssignedSubgraph_GetEpName": (408, "p:pp"),
    "EpAssignedSubgraph_GetNodes": (409, "p:ppp"),
    "EpAssignedNode_GetName": (410, "p:pp"),
    "EpAssignedNode_GetOperatorType": (412, "p:pp"),
}


class Api:
    def __init__(self, path: str) -> None:
        self.library = _open_runtime(path)
        if not hasattr(self.library, "OrtGetApiBase"):
            fail("library", f"{path} is not ONNX Runtime: it has no OrtGetApiBase")
        self.library.OrtGetApiBase.restype = POINTER(c_void_p)
        base = self.library.OrtGetApiBase()
        self.release = decode(CFUNCTYPE(c_char_p)(base[1])())
        # Release 1.N offers API N. Asking for more prints an error, which would mislead a reader of the log.
        major, minor, *_ = (*self.release.split("."), "")
        newest = int(minor) if major == "1" and minor.isdigit() else PLACEMENT_API
        for self.version in range(newest, OLDEST_API - 1, -1):
            self._table = CFUNCTYPE(POINTER(c_void_p), c_uint32)(base[0])(self.version)
            if self._table:
                return
        fail("library", f"ONNX Runtime {self.release} is too old: the runner needs 1.{OLDEST_API} or later")

    def function(self, name: str) -> Any:
        slot, signature = FUNCTIONS[name]
        result, *arguments = (_TYPES[letter] for letter in signature.replace(":", ""))
        prototype: Any = CFUNCTYPE
        return prototype(result, *arguments)(self._table[slot])

    def check(self, stage: str, status: int | None) -> None:
        if status:
            fail(stage, self.message(status))

    def message(self, status: int) -> str:
        return decode(self.function("GetErrorMessage")(status))

    def call(self, stage: str, name: str, *arguments: object) -> None:
        self.check(stage, self.function(name)(*arguments))

    def get(self, stage: str, name: str, *arguments: object, result: Any = c_void_p) -> Any:
        """For a function whose last argument receives its result."""
        out = result()
        self.call(stage, name, *arguments, byref(out))
        return out.value

    def get_text(self, stage: str, name: str, *arguments: object) -> str:
        return decode(self.get(stage, name, *arguments, result=c_char_p))

    def get_list(self, stage: str, name: str, owner: int) -> list[int]:
        """For a function whose last two arguments receive an array of pointers and its length."""
        items, count = POINTER(c_void_p)(), c_size_t()
        self.call(stage, name, owner, byref(items), byref(count))
        return [items[index] for index in range(count.value)]


def c_strings(texts: Sequence[str]) -> ctypes.Array[c_char_p]:
    return (c_char_p * len(texts))(*map(encode, texts))


def require_library(path: str) -> None:
    """Tried in a child: loaded first, QNN's libraries crash ONNX Runtime and escape the load time."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            loaded = _load(path)
            os.write(writer, encode(loaded) if isinstance(loaded, str) else _LOADED)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    with suppress(ChildProcessError):  # Where SIGCHLD is ignored, nothing is left to wait for.
        os.waitpid(child, 0)
    if answer != _LOADED:
        fail("library", f"cannot load {path}: {decode(answer) or 'it crashed while loading'}")


def _load(path: str) -> ctypes.CDLL | str:
    """The library, or the loader's word on why not."""
    try:
        return ctypes.CDLL(os.fsdecode(encode(path)))
    except (OSError, UnicodeError) as error:
        return str(error)


def _open_runtime(path: str) -> ctypes.CDLL:
    errors = []
    for candidate in (path,) if "/" in path else _places(path):
        loaded = _load(candidate)
        if not isinstance(loaded, str):
            return loaded
        errors.append(loaded)
    return fail("library", f"cannot load {path}: {'; '.join(errors)}")


def _places(name: str) -> Iterator[str]:
    yield name
    yield f"{name}.1"  # Without a development package only the versioned name exists.
    stem = os.path.splitext(name)[0]
    for folder in (site.getusersitepackages(), *sys.path):  # Isolated mode hides the user's packages.
        yield from glob.glob(glob.escape(f"{folder}/onnxruntime/capi/{stem}") + ".*")
