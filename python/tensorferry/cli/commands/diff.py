from __future__ import annotations

from typing import Any

import click

from tensorferry.api.comparison import diff
from tensorferry.cli.options import PATH, common_options, map_options, show_json
from tensorferry.cli.terminal import count_text, progress_bar, say, table


@click.command("diff")
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@map_options
@click.option("--atol", type=float, default=0.0, metavar="X", help="Allow this absolute difference.")
@click.option("--rtol", type=float, default=0.0, metavar="X", help="Allow this difference relative to B.")
@click.option("--raw", is_flag=True, help="Compare quantised models and Torch7 files as they are stored.")
@click.option(
    "--dequantize", is_flag=True, help="Compare two quantised models by value, even with one scheme."
)
@common_options
def command(a: str, b: str, as_json: bool, quiet: bool, **options: Any) -> int:
    """Compare the tensors of two checkpoints of any formats.

    The comparison is bit for bit unless a tolerance is given. The exit status is 1 if they differ.

    \b
    Examples:
      tensorferry diff final.mdl model.safetensors
      tensorferry diff model.pt model-bf16.safetensors --rtol 0.004
      tensorferry diff net.pdparams net.pt --map paddle-torch
    """
    with progress_bar(quiet) as progress:
        result = diff(a, b, progress=progress, **options)
    if as_json:
        show_json(result)
    elif not quiet:
        rows = [(name, "missing from B") for name in result["missing"]]
        rows += [(name, "extra in B") for name in result["extra"]]
        rows += [(entry["name"], _in_words(entry)) for entry in result["different"]]
        if rows:
            table(("name", "difference"), rows)
        equal = count_text(result["compared"] - len(result["different"]), "tensor")
        say(f"{count_text(len(rows), 'difference')}; {equal} equal" if rows else f"equal: {equal}", bold=True)
    return 0 if result["equal"] else 1


def _in_words(entry: dict[str, Any]) -> str:
    if entry["kind"] == "shape":
        return "shape {} against {}".format(*entry["shapes"])
    parts = ["dtype {} against {}".format(*entry["dtypes"])] if entry["kind"] == "dtype" else []
    if entry.get("count"):
        absolute, relative = (
            "inf" if entry[key] is None else f"{entry[key]:.3g}" for key in ("max_abs", "max_rel")
        )
        parts.append(
            f"{entry['count']:,} of {entry['elements']:,} values, by up to {absolute} (relative {relative})"
        )
    return "; ".join(parts)
