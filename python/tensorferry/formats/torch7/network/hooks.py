"""`--select`, `--like` and `inspect --network` for Torch7 networks."""

from __future__ import annotations

from tensorferry.checkpoint import Checkpoint, Part, selection
from tensorferry.checkpoint.history import parts_of
from tensorferry.checkpoint.tree import join
from tensorferry.errors import listing
from tensorferry.formats.torch7.network.outline import outline
from tensorferry.formats.torch7.network.restoring import restore
from tensorferry.formats.torch7.network.state import UNUSED, Survey, as_stored, interpret
from tensorferry.plugin import FamilyHooks
from tensorferry.tensors.tensor import identity_of


def select(checkpoint: Checkpoint, path: str) -> Checkpoint | None:
    """The network, module or table at a path, with a description of its own."""
    node = Survey(restore(checkpoint)).node_at(path)
    if node is None:
        return None
    part = interpret(as_stored(node))
    selected = selection.select(checkpoint.replace(network=None), path)
    if selected.keys() != part.keys():  # It shares modules with what lies outside it.
        return None
    return selected.replace(network=part.network)


def adopt(weights: Checkpoint, template: Checkpoint) -> dict[str, Part]:
    """The weights under the template's names. They may be those of its whole table, or of one network in it."""
    if lost := [name for name, reason in template.dropped.items() if reason == UNUSED]:
        template.warn(f"tensors that the forward pass does not use are left empty: {listing(lost)}")
    return _with_rest_of_table(parts_of(weights), template)


def _with_rest_of_table(weights: dict[str, Part], template: Checkpoint) -> dict[str, Part]:
    """If the weights are one network's, put them at its path, and take the rest from the template."""
    paths = [network.path for network in Survey(restore(template)).networks]
    if paths == [""] or any(name in template for name in weights):
        return weights
    fitting = [path for path in paths if all(join(path, name) in template for name in weights)]
    if len(paths) > 1 and len(fitting) != 1:
        return weights
    path = (fitting or paths)[0]
    placed = {join(path, name): part for name, part in weights.items()}
    tuned = {identity_of(template[name]): part for name, part in placed.items() if name in template}
    rest = {
        name: tuned.get(identity_of(tensor)) or Part.from_template(tensor)
        for name, tensor in template.items()
        if not name.startswith(path + ".")
    }
    return rest | placed


HOOKS = FamilyHooks(select, adopt, outline)
