"""What of a bundle goes to the device with its own program."""

import posixpath
import re

from opfarm.bundles.bundle import Bundle, BundleFile
from opfarm.bundles.linking import check_loadable, loader_words, with_dependencies
from opfarm.bundles.qnn import BACKEND_LIBRARIES, QNN, qnn_environment, qnn_files
from opfarm.errors import RuntimeFailure
from opfarm.runtimes.base import Bench


class StagedBundle:
    """A program may open any of its files, so all go but headers, and the QNN files that it cannot need."""

    def __init__(self, bundle: Bundle, backend: str, words: list[str], bench: Bench) -> None:
        self._bundle = bundle
        qnn = []
        if backend in BACKEND_LIBRARIES and "lib/libQnn" in " ".join(file.name for file in bundle.files):
            qnn = qnn_files(bundle, backend, bench.facts)
        self._files = with_dependencies(
            bundle, [*qnn, *(file for file in bundle.files if _wanted(file, words))]
        )
        check_loadable(bundle, self._files, bench.facts)
        self.folder = bench.stage("libraries", self._files)
        self._loader = loader_words(self._files, self.folder)
        self.library_folders = [] if self._loader else [f"{self.folder}/lib"]
        self.environment = qnn_environment(self.folder, bench.facts) if qnn else {}
        own = {posixpath.basename(path): path for path in reversed(bench.facts.qnn_libraries)}
        name = BACKEND_LIBRARIES.get(backend)
        self.qnn_backend = f"{self.folder}/{qnn[0].name}" if qnn else name and own.get(name, name)

    def launch(self, program: str) -> list[str]:
        if program.startswith("/"):
            return [program]
        file = next((file for file in self._files if file.name == f"bin/{program}"), None)
        if file is None:
            raise RuntimeFailure(
                f"Bundle {self._bundle.name} has no {program} for this device.",
                "Add the bundle again with a build of it for this device among its sources.",
            )
        return [*(self._loader if file.libc == "glibc" else ()), f"{self.folder}/{file.name}"]


def _wanted(file: BundleFile, words: list[str]) -> bool:
    if re.fullmatch(QNN.members, file.name):
        return any(file.basename in word for word in words)
    return not file.name.startswith("include/")
