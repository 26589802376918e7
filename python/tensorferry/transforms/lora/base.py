"""The model that an adapter is merged into: its names, and the weights that it shares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorferry.checkpoint import Checkpoint, Part, derive
from tensorferry.checkpoint.history import parts_of
from tensorferry.checkpoint.tree import transform
from tensorferry.errors import InputError, listing, near_miss
from tensorferry.tensors.tensor import Tensor, identity_of, same_values

HEAD = "lm_head.weight"
_EMBEDDINGS = (
    "embed_tokens.weight",
    "wte.weight",
    "word_embeddings.weight",
    "shared.weight",
    "embed_in.weight",
)
_HEAD_MATRICES = (HEAD, "embed_out.weight")
_HEADS = (*_HEAD_MATRICES, "lm_head.bias")
# How names begin in a model that transformers has loaded, each with what is there in its files or in `Base`.
_LOADED_PREFIXES = (
    ("model.language_model.", "language_model.model."),
    ("model.language_model.", "model."),
    ("model.visual.", "visual."),
    ("lm_head.", "language_model.lm_head."),
    ("proj_out.", "lm_head."),
    ("cls.predictions.decoder.bias", "cls.predictions.bias"),
    ("lm_head.decoder.bias", "lm_head.bias"),
)


class Base:
    """A checkpoint's tensors while they are being changed. A change to a shared weight reaches all its names."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._config_changes: dict[str, Any] = {}
        self.config = checkpoint.companions.config
        self._classes = str(self.config.get("architectures") or "CausalLM")
        self.parts = parts_of(checkpoint)
        self._roots = {name.partition(".")[0] for name in checkpoint}
        sharing: dict[object, list[str]] = {}
        for name, tensor in checkpoint.items():
            sharing.setdefault(identity_of(tensor), []).append(name)
        self._sharing = {name: names for names in sharing.values() for name in names}
        self._tie_head()

    def _tie_head(self) -> None:
        """A tied head is usually left out of the file, and sometimes stored as a copy."""
        embedding = next((name for name in self.parts if name.endswith(_EMBEDDINGS)), None)
        is_tied = self.config.get("tie_word_embeddings")
        head = next((name for name in self.parts if name.endswith(_HEAD_MATRICES)), HEAD)
        if embedding is None or is_tied is False or head in self._sharing[embedding]:
            return
        has_head = "LM" in self._classes or "Generation" in self._classes
        if (is_tied and same_values(self[head], self[embedding])) if head in self.parts else has_head:
            self.parts.setdefault(head, self.parts[embedding])
            self._sharing[head] = self._sharing[embedding]
            self._sharing[head].append(head)

    def __getitem__(self, name: str) -> Tensor:
        return self.parts[name].tensor

    def find(self, loaded_name: str) -> str:
        """The name in the file of a tensor of the loaded model."""
        root, _, rest = loaded_name.partition(".")
        candidates = [
            loaded_name,
            *(
                old + loaded_name.removeprefix(new)
                for new, old in _LOADED_PREFIXES
                if loaded_name.startswith(new)
            ),
            *([rest] if root not in self._roots else []),  # Old files lack a prefix such as `transformer.`
        ]
        if found := next((name for name in candidates if name in self.parts), None):
            return found
        # The adapter may be for the model without its head, whose names lack such a prefix.
        if (
            len(inside := [name for top in self._roots if (name := f"{top}.{loaded_name}") in self.parts])
            == 1
        ):
            return inside[0]
        reason = self._checkpoint.dropped.get(loaded_name)
        hint = f" (it was {reason})" if reason else near_miss(loaded_name, self.parts)
        raise InputError(f"the base has no tensor {loaded_name!r}{hint}")

    def names_sharing(self, name: str) -> list[str]:
        return self._sharing[name]

    def change(self, name: str, values: Tensor, operation: str, *sources: Part) -> None:
        for each in self._sharing[name]:
            self.parts[each] = self.parts[each].then(values, operation, *sources)

    def replace(self, name: str, new: Part, *, untie: bool) -> None:
        """Take the adapter's tensor in place of the base's, in the base's dtype."""
        old = self[name]
        if untie and len(self._sharing[name]) > 1:
            # There, tie_word_embeddings also ties tensors that the files leave out, or scales the output.
            if self.config.get("is_encoder_decoder") or "MaskedLM" in self._classes:
                raise InputError("it is a trained copy of a tied weight, and only a decoder can be untied")
            self._sharing[name].remove(name)
            self._sharing[name] = [name]
            if name.endswith(_EMBEDDINGS + _HEADS):
                self._config_changes["tie_word_embeddings"] = False
        if new.tensor.shape != old.shape:
            if (
                not name.endswith(_EMBEDDINGS + _HEADS)
                or new.tensor.shape[1:] != old.shape[1:]
                or not new.tensor.ndim
            ):
                raise InputError(f"it has shape {list(new.tensor.shape)}, and the base's {list(old.shape)}")
            self._config_changes["vocab_size"] = new.tensor.shape[0]
        self.change(name, new.tensor.cast(old.dtype), "replaced by the adapter's", new)

    def finish(self, adapter: Checkpoint, warn: Callable[[str], None]) -> Checkpoint:
        """The base's tree with the changed tensors, and its config with what follows from them."""
        tree = transform(self._checkpoint.tree, lambda name, _: self.parts[name])
        if HEAD in self.parts and HEAD not in self._checkpoint and len(self._sharing[HEAD]) == 1:
            tree[HEAD] = self.parts[HEAD]
        if size := self._config_changes.get("vocab_size"):
            self._check_vocabulary(size)
            warn(f"the adapter changes the vocabulary to {size} tokens; use the tokenizer that came with it")
        result = derive([self._checkpoint, adapter], tree)
        if not self._config_changes:
            return result
        if not self.config:
            warn(f"the model's config needs these settings: {self._config_changes}")
            return result
        return result.replace(companions=result.companions.changed({"config.json": self._changed_config()}))

    def _check_vocabulary(self, size: int) -> None:
        if others := [
            name for name in self.parts if name.endswith(_EMBEDDINGS + _HEADS) and self[name].shape[0] != size
        ]:
            raise InputError(
                f"it changes the vocabulary to {size} tokens, but does not hold {listing(others)}"
            )

    def _changed_config(self) -> dict[str, Any]:
        text = self.config.get("text_config")
        nested = {"text_config": {**text, **self._config_changes}} if isinstance(text, dict) else {}
        return {**self.config, **self._config_changes, **nested}
