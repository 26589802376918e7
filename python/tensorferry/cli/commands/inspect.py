from __future__ import annotations

import math
from typing import Any

import click

from tensorferry.api.inspection import inspect
from tensorferry.cli.options import PATH, common_options, show_json, show_warnings, source_format_option
from tensorferry.cli.terminal import count_text, progress_bar, say, size_text, table

_STATISTICS = ("min", "max", "mean", "std", "nan", "inf")


@click.command("inspect")
@click.argument("src", type=PATH)
@click.option("--hash", is_flag=True, help="Add the SHA-256 of each tensor's values.")
@click.option(
    "--stats", is_flag=True, help="Add each tensor's range, mean, deviation, and NaN and infinity counts."
)
@click.option("--network", is_flag=True, help="Show the layers of its network, instead of its tensors.")
@source_format_option
@common_options
def command(src: str, hash: bool, stats: bool, as_json: bool, quiet: bool, **options: Any) -> None:
    """List the tensors of a checkpoint, as they are stored.

    \b
    Examples:
      tensorferry inspect model.pt
      tensorferry inspect final.mdl --stats
      tensorferry inspect final.mdl --network
      tensorferry inspect model.safetensors --json --hash
    """
    with progress_bar(quiet or not (hash or stats)) as progress:
        found = inspect(src, hash=hash, stats=stats, progress=progress, **options)
    show_warnings(found["warnings"], quiet)
    if as_json:
        show_json(found)
        return
    if hash or stats or "layers" not in found:
        _show_tensors(found, hash, stats)
    if "layers" in found:
        _show_network(found)


def _show_network(found: dict[str, Any]) -> None:
    rows = [
        (
            layer["name"],
            layer["type"],
            *("" if size is None else str(size) for size in (layer["input_size"], layer["output_size"])),
            f"{layer['parameters']:,}" if layer["parameters"] else "",
            ", ".join(layer["inputs"]) + (f"; {layer['details']}" if layer["details"] else ""),
        )
        for layer in found["layers"]
    ]
    table(("name", "type", "in", "out", "parameters", "input"), rows, right=(2, 3, 4))
    facts = [count_text(len(rows), "layer"), count_text(found["parameters"], "parameter")]
    if found["left_context"] is not None:
        facts += [f"left context {found['left_context']}", f"right context {found['right_context']}"]
    if found["recurrent"]:
        facts.append("recurrent")
    say(f"{found['network']} network: {', '.join(facts)}", bold=True)


def _show_tensors(found: dict[str, Any], hash: bool, stats: bool) -> None:
    header = [
        "name",
        "dtype",
        "shape",
        "elements",
        *(_STATISTICS if stats else ()),
        *(["sha256"] if hash else []),
        "",
    ]
    rows = [_row(entry, found["ties"]) for entry in found["tensors"]]
    table(header, rows, right=range(3, 4 + stats * len(_STATISTICS)))
    network = f" ({found['network']} network)" if found["network"] else ""
    network += f" (quantised: {found['quantization']})" if found["quantization"] else ""
    counts = f"{count_text(len(rows), 'tensor')}, {count_text(found['elements'], 'element')}"
    say(f"{found['format']}{network}: {counts}, {size_text(found['bytes'])}", bold=True)


def _row(entry: dict[str, Any], ties: dict[str, str]) -> list[str]:
    row = [entry["name"] or "(root)", entry["dtype"], str(entry["shape"]), f"{math.prod(entry['shape']):,}"]
    if "stats" in entry:
        numbers = [(entry["stats"] or {}).get(key) for key in _STATISTICS]
        row += ["-" if n is None else f"{n:,}" if isinstance(n, int) else f"{n:.4g}" for n in numbers]
    if "sha256" in entry:
        row.append(entry["sha256"] or "-")
    return [*row, f"tied to {ties[entry['name']]}" if entry["name"] in ties else entry.get("kind", "")]
