"""Gather the commands, and turn whatever stops one into a line and an exit code."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

import typer
from typer.core import TyperCommand

from segtransfer import __version__
from segtransfer._errors import InputError
from segtransfer._wording import spelling_flags
from segtransfer.cli import (
    adapt,
    audit,
    batch,
    cache,
    compare,
    demo,
    edit,
    evaluate,
    export,
    gui,
    info,
    measure,
    segment,
    suggest,
    train,
)
from segtransfer.cli.options import with_optional_values

MISTAKE = 2
INTERRUPTED = 130
_ONE_PER_IMAGE = ("--labels", "--mask", "--scribbles")


class _CommandWithLists(TyperCommand):
    """Also reads ``IMAGE... --labels A B``, which is what a shell makes of ``--labels *.png``."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        has_images_first = bool(args) and not args[0].startswith("-")
        spelled_out: list[str] = []
        option = None
        for word in args:
            if word.startswith("-"):
                option = word if word in _ONE_PER_IMAGE and args.count(word) == 1 else None
            elif option and has_images_first and spelled_out[-1] != option:
                spelled_out.append(option)
            spelled_out.append(word)
        return super().parse_args(ctx, spelled_out)


app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,  # importing rich would double the time of --help
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(demo.demo)
app.command(cls=_CommandWithLists)(train.train)
app.command(cls=_CommandWithLists)(adapt.adapt)
app.command()(suggest.suggest)
app.command()(segment.segment)
app.command()(measure.measure)
app.command()(edit.edit)
app.command()(audit.audit)
app.command()(evaluate.evaluate)
app.command()(batch.batch)
app.command()(compare.compare)
app.command()(export.export)
app.command()(info.info)
app.command()(cache.cache)
app.command()(gui.gui)


@app.callback(invoke_without_command=True)
def segtransfer(
    context: typer.Context,
    version: bool = typer.Option(False, "--version", help="Print the version."),
) -> None:
    """Find, count and measure the objects in microscope images.

    Start with segment or batch, and one of the built-in models mitochondria, myelin and retina.
    Correct their result with gui or adapt. Then audit the masks, and compare groups.
    """
    if version:
        print(f"segtransfer {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


@spelling_flags()
def main(args: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may not fit the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    if args is None:  # the process is ours, and imports and the exit would mostly seek garbage
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        # Tiles run side by side, and BLAS's own idle threads would spin as it is loaded.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    words = with_optional_values(sys.argv[1:] if args is None else args)
    try:
        # A quoted glob is one stack, so Windows must not expand it either.
        code = typer.main.get_command(app).main(
            words, "segtransfer", standalone_mode=False, windows_expand_args=False
        )
    except typer.TyperException as error:
        context: Any = getattr(error, "ctx", None)
        command = getattr(context, "command_path", "segtransfer")
        problem = error.format_message().strip()
        if problem.startswith("Missing argument"):  # it names the last, whichever was left out
            arguments = (one for one in context.command.params if one.param_type_name == "argument")
            usage = " ".join(one.metavar for one in arguments)
            problem = f"An argument is missing, since {context.info_name} takes {usage}."
        return _refuse(f"{problem}{'' if problem[-1:] in '.?' else '.'} See '{command} --help'.")
    except InputError as error:
        return _refuse(str(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _refuse(f"{place}{error.strerror or error}. Check the path and the free space.")
    except MemoryError:
        return _refuse("Out of memory. Run again with fewer --workers or a smaller --memory.")
    except KeyboardInterrupt:
        code = INTERRUPTED
    if code == INTERRUPTED:
        print("Stopped. Run the same command again to go on.", file=sys.stderr)
    return code or 0


def _refuse(message: str) -> int:
    print("Error:", " ".join(line.strip() for line in message.splitlines()), file=sys.stderr)
    return MISTAKE
