from __future__ import annotations

import logging
from collections import Counter
from typing import Any

import click

from tensorferry.cli.options import PATH, show_json, writing_options
from tensorferry.cli.terminal import count_text, progress_bar, say
from tensorferry.jobs import batch


@click.command("batch")
@click.argument("manifest", type=PATH)
@click.option(
    "--jobs", "-j", type=click.IntRange(1), metavar="N", help="Jobs to run at once on this machine."
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
@click.option(
    "--results", type=PATH, metavar="FILE", help="Where to keep the results.  [default: beside MANIFEST]"
)
@writing_options
def command(manifest: str, as_json: bool, quiet: bool, **options: Any) -> int:
    """Run the conversions and recipes of a YAML or JSON Lines manifest.

    Each job prints one line of JSON. A failed job stops no other, and makes the exit status 1.
    A rerun skips the jobs whose sources, options and outputs have not changed; --force redoes them.

    \b
    Examples:
      tensorferry batch zoo.yaml --jobs 4
      tensorferry batch zoo.jsonl --scheduler tcp://scheduler:8786

    \b
    zoo.yaml:
      version: 1
      jobs:
        - {source: "models/**/*.pt", target: "out/{dir}/{stem}.safetensors", dtype: bfloat16}
        - {command: ernie, source: ERNIE_1.0.tar.gz, target: out/ernie}
    """

    def show(result: dict[str, Any]) -> None:
        if not as_json:
            show_json(result)
        if result["status"] == "failed":
            say(f"failed: {result['source']}: {result['error']}", error=True, colour="red")

    if options["scheduler"]:  # Dask logs tracebacks for what the results and the last error say already.
        logging.disable(logging.ERROR)
        click.get_current_context().call_on_close(lambda: logging.disable(logging.NOTSET))
    with progress_bar(quiet, of_bytes=False) as progress:
        results = batch(manifest, progress=progress, on_result=show, **options)
    counts = Counter(result["status"] for result in results)
    if as_json:
        show_json(
            {
                **{status: counts[status] for status in ("done", "skipped", "failed", "planned")},
                "results": results,
            }
        )
    if not quiet:
        summary = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        say(f"{count_text(len(results), 'job')}: {summary}", error=True, bold=True)
    return 1 if counts["failed"] else 0
