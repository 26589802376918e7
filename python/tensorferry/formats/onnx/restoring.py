"""Undoing what an export did to the weights, where the graph tells how.

PyTorch exports most Linear layers as a MatMul with an anonymous, transposed copy of the weight,
and stores equal parameters once.
"""

from __future__ import annotations

import re
from collections import defaultdict

from tensorferry.checkpoint import Checkpoint, Part, derive
from tensorferry.errors import listing
from tensorferry.formats.onnx.graphs import Model, Node
from tensorferry.formats.onnx.tensors import Packed

_ANONYMOUS = re.compile(r"(onnx::\w+_|val_|permute_|t_)?\d+|permute|t")
_PARAMETER = re.compile(r"[\w-]+(\.[\w-]+)+")
_SCOPES, _CLASSES = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy"


def restore(model: Checkpoint) -> Checkpoint:
    """The tensors under their module names and in their layout, with types below a byte widened."""
    if not isinstance(model, Model):
        return model
    graph = _Graph(model)
    linears = graph.linear_names()
    parts: dict[str, Part] = {}
    for name, tensor in model.items():
        part = Part.of(model, name)
        if tensor.kind == Packed.kind:
            part = part.then(tensor.dense(), f"widen {tensor.dtype}")
        if linears.get(name):
            parts |= dict.fromkeys(linears[name], part.transposed())
        else:
            parts |= dict.fromkeys([name, *graph.copies.get(name, ())], part)

    restored = derive(model, parts)
    if packed := sorted({tensor.dtype for tensor in model.values() if tensor.kind == Packed.kind}):
        restored.warn(
            f"no target has {' or '.join(packed)}, so those tensors were widened to 8 bits, exactly"
        )
    if unknown := [name for name, names in linears.items() if not names]:
        restored.warn(
            f"the graph does not tell whose these MatMul weights are, so they stay [in, out]: {listing(unknown)}"
        )
    return restored


class _Graph:
    """What the nodes say about the stored tensors.

    Attributes:
        copies: For a tensor, the names of the parameters that were merged into it because they were equal.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self.copies: dict[str, list[str]] = defaultdict(list)
        self._stored_as = {name: name for name in model if f"{name}#2" not in model}
        self._users: dict[str, list[Node]] = defaultdict(list)
        # The TorchScript exporter names a node after the modules that it is in.
        self._operations_in: dict[str, set[str]] = defaultdict(set)
        for node in model.nodes:
            self._operations_in[node.name.rpartition("/")[0]].add(node.operation)
            for name in node.inputs:
                self._users[name].append(node)
            if node.operation == "Identity" and len(node.inputs) == len(node.outputs) == 1:
                self._add_alias(node.outputs[0], node.inputs[0])
        self._parents = self._find_unnamed_parents()

    def linear_names(self) -> dict[str, list[str]]:
        """For each anonymous weight of a MatMul, the names that it had. There are none if nothing tells."""
        found: dict[str, list[str]] = {}
        scoped: dict[str, str] = {}  # the weight of each name that only a scope tells
        for node in self._model.nodes:
            if node.operation != "MatMul" or len(node.inputs) != 2 or len(node.outputs) != 1:
                continue
            weight = self._stored_as.get(node.inputs[1], "")
            if _ANONYMOUS.fullmatch(weight) and self._model[weight].ndim == 2:
                name = _name_by_metadata(node) or self._name_by_bias(node, weight)
                if not name and (name := self._name_by_scope(node)):
                    scoped[name] = weight
                found.setdefault(weight, []).extend([name] if name else [])
        taken = set(self._stored_as) | set(self._model)
        # Scopes leave out containers, so `a.fc` and `b.fc` become `fc` and `fc_1`, and neither is right.
        for name, weight in scoped.items():
            if scoped.get(_first_call(name), weight) != weight:
                taken |= {name, _first_call(name)}
        for weight, names in found.items():
            first_calls = [n for n in names if _first_call(n) == n or _first_call(n) not in names]
            found[weight] = [n for n in dict.fromkeys(first_calls) if n not in taken]
            taken.update(found[weight])
        return found

    def _add_alias(self, alias: str, name: str) -> None:
        if name in self._stored_as and alias not in self._model:
            self._stored_as[alias] = self._stored_as[name]
            if _PARAMETER.fullmatch(alias) and _PARAMETER.fullmatch(name):
                self.copies[self._stored_as[name]].append(alias)

    def _name_by_bias(self, product: Node, weight: str) -> str | None:
        for node in self._users[product.outputs[0]]:
            if node.operation == "Add" and node.name.rpartition("/")[0] == product.name.rpartition("/")[0]:
                for name in node.inputs:
                    if name.endswith((".bias", "in_proj_bias")) or name == "bias":
                        bias = self._model.get(self._stored_as.get(name, ""))
                        if bias is not None and bias.shape == self._model[weight].shape[1:]:
                            return name.removesuffix("bias") + "weight"
        return None

    def _name_by_scope(self, product: Node) -> str | None:
        """Only a module that does nothing but multiply is taken for a Linear."""
        scope = product.name.rpartition("/")[0]
        if not scope.startswith("/") or self._operations_in[scope] != {"MatMul"}:
            return None
        path = _module_path(scope)
        parents = self._parents.get(path.partition(".")[0], {""})
        return f"{min(parents)}{path}.weight" if len(parents) == 1 else None

    def _find_unnamed_parents(self) -> dict[str, set[str]]:
        """What goes in front of each outermost scope. A module that was never called itself has no scope."""
        parents = defaultdict(set)
        for name in self._stored_as:
            owner = name.rpartition(".")[0]
            for node in self._users.get(name, []):
                path = _module_path(node.name.rpartition("/")[0])
                if path and f".{owner}".endswith(f".{path}"):
                    parents[path.partition(".")[0]].add(owner.removesuffix(path))
        return parents


def _name_by_metadata(product: Node) -> str | None:
    """The dynamo exporter lists the modules that a node is in, and their classes, with the operator last."""
    scopes, classes = (re.findall(r"'([^']*)'", product.metadata.get(key, "")) for key in (_SCOPES, _CLASSES))
    if (
        len(scopes) < 2
        or len(classes) < 2
        or not (classes[-2].endswith("Linear") and "linear" in classes[-1])
    ):
        return None
    return f"{scopes[-2]}.weight".removeprefix(".")


def _module_path(scope: str) -> str:
    """`/mlp/mlp.0` is `mlp.0`: a numbered module repeats the name of its container."""
    parts = scope.strip("/").split("/")
    following = [*parts[1:], ""]
    repeated = [
        re.fullmatch(re.escape(a) + r"(\.\d+)+(_\d+)?", b) for a, b in zip(parts, following, strict=True)
    ]
    return ".".join(part for part, is_repeated in zip(parts, repeated, strict=True) if not is_repeated)


def _first_call(name: str) -> str:
    """The name without the number of its call: the second call of the module `fc` has the scope `fc_1`."""
    return re.sub(r"_\d+(?=\.weight$)", "", name)
