from __future__ import annotations

from typing import Any

import click

from tensorferry.api.matching import match
from tensorferry.cli.options import PATH, show_report_json, show_warnings, writing_options
from tensorferry.cli.terminal import count_text, progress_bar, say


@click.command("match")
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@click.option(
    "-o", "--output", "target", type=PATH, required=True, metavar="MAP", help="The YAML file to write."
)
@click.option("--raw", is_flag=True, help="Take both as they are stored, as convert --raw does.")
@writing_options
def command(a: str, b: str, target: str, as_json: bool, quiet: bool, **options: Any) -> None:
    """Draft a name map from A's tensors to B's.

    If both hold the same model, tensors are paired by value and the map is proved. If B is only a freshly
    initialised model, they are paired by shape, name and order, and the map asks what those cannot tell.

    \b
    Examples:
      tensorferry match bert_model.ckpt bert-hf/ -o bert.yaml
      tensorferry match resnet.t7 fresh.pt -o resnet.yaml
      tensorferry convert resnet.t7 resnet.pt --map resnet.yaml --like fresh.pt
    """
    if as_json and target == "-":
        raise click.UsageError("--json and the map cannot both go to standard output")
    with progress_bar(quiet) as progress:
        report = match(a, b, target, progress=progress, **options)
    show_warnings(report.warnings, quiet)
    if as_json:
        show_report_json(report)
    elif not quiet:
        for line in report.map.splitlines() if report.dry_run else ():
            say(line)
        paired = count_text(sum(len(pair["sources"]) for pair in report.pairs), "tensor")
        outcome = "proved with diff" if report.proved else count_text(len(report.questions), "question")
        verb = "dry run: would write" if report.dry_run else "wrote"
        say(f"{verb} {target}: {paired} paired by {report.method}, {outcome}", error=target == "-", bold=True)
