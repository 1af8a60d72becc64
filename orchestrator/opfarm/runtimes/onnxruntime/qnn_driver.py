"""ONNX Runtime on QNN: compiles once, runs the context binary, and profiles at each level."""

import hashlib
import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from opfarm.bundles.bundle import SYSTEM, Bundle, BundleFile
from opfarm.errors import ModelError, OpfarmError
from opfarm.fleet.socs import SOC_MODELS
from opfarm.runtimes.base import HeldDevice
from opfarm.runtimes.diagnosis import diagnose
from opfarm.runtimes.onnxruntime import onnx_file
from opfarm.runtimes.onnxruntime.collation.breakdown import collate_onnxruntime
from opfarm.runtimes.onnxruntime.driver import OnnxDriver
from opfarm.runtimes.onnxruntime.failures import FAILURES
from opfarm.runtimes.onnxruntime.qnn_log import read_refusals
from opfarm.runtimes.onnxruntime.round_files import COMPILE, EXPLAIN, OPTRACE_COMPILE, QNN_CSV, SCHEMATICS
from opfarm.runtimes.qnn.failures import ContextRefused, QnnNotStarted
from opfarm.runtimes.qnn.libraries import (
    BACKEND_LIBRARIES,
    SYSTEM_LIBRARY,
    is_emulator,
    qnn_environment,
    qnn_files,
)
from opfarm.runtimes.qnn.viewer import run_viewer
from opfarm.runtimes.rounds import LOG, Command, Loop, Round
from opfarm_protocol.records import Placed
from opfarm_protocol.spec import InputSpec, JobSpec

_VERBOSE = "verbose"
_CONTEXT = "context.onnx"
_PLUGIN = "libonnxruntime_providers_qnn.so"
_PERFORMANCE_MODE = "burst"
_EMULATED_SOC_MODEL = "57"
"""Left to itself the emulator computes float models in fp32, and so hides what fp16 does on a Hexagon."""
_RUN_TIME_OPTIONS = ("htp_performance_mode", "rpc_control_latency", "qnn_context_priority")
_REASONS_QUOTED = 3


class QnnDriver(OnnxDriver):
    def __init__(self, spec: JobSpec, bundle: Bundle, device: HeldDevice) -> None:
        super().__init__(spec, bundle, device)
        self._folder = self._locate_libraries()
        self.environment = (
            qnn_environment(posixpath.dirname(self._folder), device.facts) if bundle.files else {}
        )
        if spec.backend != "qnn-gpu":
            mode = self.options.provider.setdefault("htp_performance_mode", _PERFORMANCE_MODE)
            self.setup.runtime.options["htp_performance_mode"] = mode
            self.setup.runtime.emulated = is_emulator(spec.backend, device.facts)
        self._precompiled = bool(
            onnx_file.context_nodes(onnx_file.load(device.files.path(spec.model.files[0].sha256)))
        )
        self._compiles = (
            spec.backend == "qnn-htp"
            and not self._precompiled
            and not self.model.endswith(".ort")
            and self.options.ours.get("context_cache") != "0"
        )
        self._runnable: str | None = None
        self._explained = False
        if self.setup.runtime.emulated and spec.backend == "qnn-htp" and not self._precompiled:
            self._choose_soc()

    def _choose_soc(self) -> None:
        if "htp_arch" not in self.options.provider:
            self.options.provider.setdefault("soc_model", _EMULATED_SOC_MODEL)
        if (number := self.options.provider.get("soc_model", "")).isdecimal() and int(number):
            self.setup.runtime.options["soc_model"] = number
            self.setup.runtime.emulated_soc = SOC_MODELS.get(int(number), f"SoC model {number}")

    def provider_files(self) -> list[BundleFile]:
        return qnn_files(self.bundle, self.spec.backend, self.device.facts)

    def timed(self, name: str, loop: Loop) -> Round:
        with self._asking_why():
            if self._runnable is None:
                self._runnable = self._context_model(COMPILE, "basic") if self._compiles else self.model
            done = self.proven(
                self.device.run(name, "timed", self._command(self._runnable, loop.arguments()))
            )
        if not (self._explained or self._compiles):
            self._explained = True
            self._explain(done)
        return done

    def profile(self, loop: Loop) -> None:
        if not self.wants_profile():
            return
        level = self.spec.level
        with self._asking_why():
            if level == "optrace" and self.spec.backend == "qnn-htp" and self._optrace(loop):
                return
            done = self._profiled(
                "profile", self._runnable or self.model, loop, level.replace("optrace", "detailed")
            )
        if level != "off":
            self.require(done, QNN_CSV, "QNN")

    @property
    def has_cpu_reference(self) -> bool:
        return not self._precompiled

    def infer(self, name: str, inputs: Sequence[InputSpec], *, plain: bool) -> None:
        if plain and not self._precompiled:
            super().infer(name, inputs, plain=True)
        else:
            command = self.untimed(self._runnable or self.model, inputs=self.staged_inputs(inputs))
            self.proven(self.device.run(name, "reference", command))

    def untimed(self, model: str, *, on_cpu: bool = False, inputs: Sequence[str] | None = None) -> Command:
        if on_cpu:
            return super().untimed(model, on_cpu=True, inputs=inputs)
        return self._command(model, Loop(keep_outputs=True).arguments(), inputs=inputs)

    def warn_unproven(self) -> None:
        if not (self._compiles or self._precompiled):  # Only QNN can load a context binary: that is proof.
            super().warn_unproven()

    def nothing_ran(self, done: Round) -> OpfarmError:
        files = self.device.files
        start = f"Nothing ran on {self.spec.backend}: ONNX Runtime placed every op on the CPU."
        if known := diagnose(done.log(files), FAILURES):
            return type(known)(f"{start} {known.message}", known.hint, retryable=known.retryable)
        explained = self.device.run(EXPLAIN, "tool", self._explain_command())
        refusals = list(read_refusals(explained.log(files)).items())[:_REASONS_QUOTED]
        reasons = "; ".join(f"{node}: {reason[:200]}" for node, reason in refusals)
        return ModelError(
            f"{start} QNN refused {reasons}" if reasons else f"{start} QNN supports none of its ops.",
            "Quantize the model to QDQ form, fix its shapes with --dim, or replace those ops.",
        )

    @contextmanager
    def _asking_why(self) -> Iterator[None]:
        """QNN says why it fails only to a logger that is too slow to leave on, so load once more with it."""
        try:
            yield
        except (QnnNotStarted, ContextRefused) as symptom:
            command = self._command(self._runnable or self.model, ["--load-only", "--log-everything"])
            cause = diagnose(self.device.overhear(_VERBOSE, command), FAILURES)
            if cause is None or isinstance(cause, QnnNotStarted | ContextRefused):
                symptom.hint = (
                    f"{symptom.hint} {_VERBOSE}/{LOG} in `opfarm job fetch JOB` has all that QNN said."
                )
                raise
            raise cause from symptom

    def _optrace(self, loop: Loop) -> bool:
        """False where this QNN is too old for it: such a build turns profiling off altogether."""
        # The viewer needs a binary compiled for optrace. The timed rounds keep the plain one.
        model = self._context_model(OPTRACE_COMPILE, "optrace") if self._compiles else self.model
        done = self._profiled("optrace", model, loop, "optrace")
        if done.find(QNN_CSV) is None:
            return False
        schematics = [*done.matching(SCHEMATICS), *(self._schematics if self._compiles else ())]
        if problem := run_viewer(self.bundle, self.device, done, schematics):
            self.warn("viewer_failed", problem)
        return True

    def _profiled(self, name: str, model: str, loop: Loop, level: str) -> Round:
        command = self._command(model, [*loop.arguments(), "--profile"], level)
        return self.proven(self.device.run(name, "profile", command))

    def _context_model(self, name: str, level: str) -> str:
        """Compile the model, unless the farm has done so already, and return its path on the device."""
        session = {
            "ep.context_enable": "1",
            "ep.context_embed_mode": "0",
            "ep.context_file_path": f"./{_CONTEXT}",
        }
        if len(self.spec.model.files) > 1:  # Weights of ops left on the CPU may not fit one protobuf.
            session["ep.context_model_external_initializers_file_name"] = "context.weights"
        done = self._once(name, self._command(self.model, ["--load-only"], level, session))
        self._schematics = done.matching(SCHEMATICS)
        if name == COMPILE:
            self._explain(done)
        parts = [
            file for file in done.matching("context*") if file.name != "context.weights" or file.size_bytes
        ]
        return f"{self.device.stage('model', parts)}/{_CONTEXT}"

    def _once(self, name: str, command: Command) -> Round:
        def verify(done: Round) -> None:
            self.proven(done)
            if name != EXPLAIN and done.find(_CONTEXT) is None:
                raise self.nothing_ran(done)

        if self.bundle.name != SYSTEM and "backend_path" not in self.options.provider:
            return self.device.compile(self._key(name), name, command, verify)
        # These libraries can change without opfarm knowing, so what they compile serves one job.
        done = self.device.run(name, "compile", command)
        verify(done)
        return done

    def _key(self, name: str) -> str:
        facts = self.device.facts
        seen = {
            "round": name,
            "backend": self.spec.backend,
            "model": [(file.name, file.sha256) for file in self.spec.model.files],
            "dims": self.spec.dims,
            "chip": [facts.arch, facts.soc or facts.hardware_id or facts.model, facts.hexagon],
            "libraries": sorted((file.name, file.sha256) for file in self.bundle.files),
            "options": {k: v for k, v in self.spec.options.items() if k not in _RUN_TIME_OPTIONS},
        }
        if soc := self.setup.runtime.emulated_soc:
            seen["emulated"] = soc
        return hashlib.sha256(json.dumps(seen, sort_keys=True).encode()).hexdigest()

    def _explain(self, done: Round) -> None:
        """Refusals and compose times are logged only at a severity that would slow the timed load."""
        placed = done.records(self.device.files, Placed)
        deep = self.spec.level in ("detailed", "optrace")
        if not self._precompiled and (
            deep or collate_onnxruntime(backend=self.spec.backend, placed=placed).fallbacks
        ):
            self._once(EXPLAIN, self._explain_command())

    def _explain_command(self) -> Command:
        return self._command(self.model, ["--load-only", "--log-severity", "0"])

    def _command(
        self,
        model: str,
        arguments: Sequence[str],
        level: str = "off",
        session: Mapping[str, str] = {},
        inputs: Sequence[str] | None = None,
    ) -> Command:
        default = posixpath.join(self._folder, BACKEND_LIBRARIES[self.spec.backend])
        backend = self.options.provider.get("backend_path", default)
        provider = {"backend_path": backend}
        required = ["--require", backend]
        if level != "off":
            provider |= {"profiling_level": level, "profiling_file_path": f"./{QNN_CSV}"}
        if level != "off" or self._compiles or self._precompiled:
            required += ["--require", posixpath.join(self._folder, SYSTEM_LIBRARY)]
        return self.command(model, [*arguments, *required], provider, session, inputs)

    def _locate_libraries(self) -> str:
        """The folder of the QNN libraries; empty where the device's loader is to find them."""
        if self.bundle.name != SYSTEM:
            return self.library_folders[0]
        own = {posixpath.basename(path): path for path in reversed(self.device.facts.qnn_libraries)}
        self.plugin = own.get(_PLUGIN)
        return posixpath.dirname(own.get(BACKEND_LIBRARIES[self.spec.backend], ""))
