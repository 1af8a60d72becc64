"""The `opfarm` command. Its modules import only click at the top, so that `--help` is instant."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

import click

from opfarm import startup_load
from opfarm.cli import (
    admin,
    bundle,
    compare,
    completion,
    device,
    import_export,
    job,
    run,
    service,
    sweep,
    tune,
)
from opfarm.cli import admin as doctor
from opfarm.cli import run as demo
from opfarm.cli import service as dashboard
from opfarm.cli.output import EXIT_FAILED, EXIT_INTERRUPTED, EXIT_USAGE, show_error
from opfarm.cli.signals import interrupt_on_signals, is_interrupt
from opfarm.errors import OpfarmError

_OBJECTS_PER_COLLECTION = 400_000
"""A run imports over half as many, and searching those for garbage takes 0.1 s."""


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="opfarm", prog_name="opfarm")
def opfarm() -> None:
    """Profile ML inference, operator by operator, on your own phones and boards.

    \b
    Example:
      opfarm device add rb3 ssh://user@host
      opfarm run resnet50.onnx --device rb3
    """


for _command in (
    *(demo.demo, run.run, run.submit, import_export.import_, job.job, device.device, bundle.bundle),
    *(
        doctor.doctor,
        completion.completion,
        dashboard.dashboard,
        compare.compare,
        tune.tune,
        sweep.sweep,
        import_export.export,
    ),
    *service.COMMANDS,
    *admin.COMMANDS,
):
    opfarm.add_command(_command)
    for _each in (_command, *getattr(_command, "commands", {}).values()):
        _each.short_help = _each.get_short_help_str(200)  # The first sentence, wrapped and not cut short.


def main() -> None:
    """It owns the process. A program that wants to go on afterwards calls `invoke`."""
    code: int | None = None
    atexit.register(lambda: _leave(code))  # As the first, it runs after every thread and every other handler.
    startup_load.watch()
    # Most of a short command is imports. They make no garbage, and need no search for pydantic's plugins.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # numpy's OpenBLAS would spin on every core for 0.1 s. A runner gets `os.environ`, which this bypasses.
    os.putenv("OPENBLAS_NUM_THREADS", "1")
    interrupt_on_signals()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="replace")  # Redirected on Windows, it has a code page without arrows.
    code = invoke(sys.argv[1:])
    sys.exit(code)


def _leave(code: int | None) -> None:
    """Python would take 30 ms to free each module, and change the code if the output cannot be written."""
    if code is not None:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError):
                stream.flush()
        os._exit(code)


def invoke(arguments: Sequence[str]) -> int:
    """Every failure leaves through here, as a short message or as JSON."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    as_json = "--json" in arguments
    try:
        code = opfarm.main(list(arguments), "opfarm", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        show_error("spec", error.format_message(), None, as_json=as_json, quiet=True)
        return EXIT_USAGE
    except OpfarmError as error:
        show_error(error.kind, error.message, error.hint, as_json=as_json)
        return EXIT_USAGE if error.kind in ("spec", "model") else EXIT_FAILED
    except OSError as error:
        hint = "Check that the disk has room, and that you may write there."
        show_error(
            "infrastructure",
            f"{error.strerror or error}: {error.filename or 'on this host'}.",
            hint,
            as_json=as_json,
        )
        return EXIT_FAILED
    except (Exception, KeyboardInterrupt) as error:
        if not (isinstance(error, click.Abort) or is_interrupt(error)):
            raise
        show_error("infrastructure", "Interrupted.", None, as_json=as_json)
        return EXIT_INTERRUPTED
    return code if isinstance(code, int) else 0
