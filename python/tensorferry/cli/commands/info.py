from __future__ import annotations

import click

from tensorferry import _core
from tensorferry.cli.options import common_options, show_json
from tensorferry.cli.terminal import say
from tensorferry.formats import registry
from tensorferry.runtime import using_threads

_LIMITS = ("depth", "objects", "header", "expansion", "growth")


@click.command("info")
@common_options
def command(as_json: bool, quiet: bool, threads: int | None) -> None:
    """Show the version, formats, SIMD level and CUDA support.

    \b
    Examples:
      tensorferry info
      tensorferry info --json
    """
    with using_threads(threads):
        threads = _core.thread_count()
    names = [format.name for format in registry.formats()]
    limits = {name: _core.Limit(name).value for name in _LIMITS}
    built, devices = _core.cuda_built(), _core.cuda_devices()
    if as_json:
        cuda = {"built": built, "devices": devices}
        show_json(
            {
                "version": _core.version,
                "formats": names,
                "simd": _core.simd(),
                "threads": threads,
                "cuda": cuda,
                "limits": limits,
            }
        )
        return
    say(f"tensorferry {_core.version}", bold=True)
    say(f"formats  {', '.join(names)}")
    say(f"SIMD     {_core.simd()}")
    say(f"threads  {threads}")
    usable = f"usable GPUs: {devices}" if devices else f"no usable GPU: {_core.cuda_problem()}"
    say(f"CUDA     {f'built; {usable}' if built else 'not built'}")
    say(f"limits   {', '.join(f'{name} {value:,}' for name, value in limits.items())}")
