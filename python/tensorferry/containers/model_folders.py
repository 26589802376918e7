"""Model folders as transformers, PEFT and diffusers lay them out: which file is what."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from tensorferry.checkpoint.companions import CONFIG, read_json_object
from tensorferry.containers import shards
from tensorferry.errors import InputError, listing
from tensorferry.files.source import Source

PIPELINE = "model_index.json"
_CONFIGS = (CONFIG, "adapter_config.json", PIPELINE, "params.json")
TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model", "tekken.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "chat_template.jinja", "chat_template.json"),
)
_PROCESSOR_FILES = (
    *("generation_config.json", "preprocessor_config.json", "processor_config.json"),
    *("video_preprocessor_config.json", "normalizer.json", "quantize_config.json"),
)

# In the order in which those libraries look for them. Each may also be an index of shards.
_WEIGHTS = (
    *("model.safetensors", "pytorch_model.bin"),
    *("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"),
    *("adapter_model.safetensors", "adapter_model.bin"),
)
_OWN_STEMS = ("diffusion_pytorch_model", "adapter_model")  # Their libraries look for no other name.

_WEIGHT_FILE = (
    r".*\.(safetensors|bin|pt|pth|ckpt|h5|keras|msgpack|ot|onnx|onnx_data|gguf|tflite|mlmodel|pb|distcp"
    r"|ckpt(-\d+)?\.(index|meta|data-\d+-of-\d+)|pdparams|pdiparams|pdopt)(\.gz|\.bz2|\.xz|\.zst|\.index(\.\w+)?\.json)?"
)
# The same model again, for another runtime or in another precision.
_OTHER_COPY = (
    r"((diffusion_)?pytorch_|tf_|flax_|rust_|openvino_)?model(_fsdp(_\d+)?|_state|-\d+-of-\d+)?([./].*)?"
    r"|consolidated[-.].*|shard-\d+-.*|.*\.(onnx|onnx_data|gguf|tflite|mlmodel|distcp)"
    r"|(onnx|openvino|coreml|metal|original|sharded|huggingface|checkpoint-\d+|global_step\d+|iter_\d+)/.*"
)
_TRAINING_STATE = (
    r"(optimizer|scheduler|scaler|sampler|rng_state|random_states|training_args)(_\w+)?\.(bin|pt|pth|pkl)"
    r"|(optim|extra_state)_world_size_.*|common\.pt|data\.pt|optimizer(_\d+)?/.*"
)
_TRAINING_RECORDS = (
    r"trainer_state\.json|fsdp_config\.json|latest|latest_checkpointed_iteration\.txt|zero_to_fp32\.py"
    r"|metadata\.json|__\d+\.metadata|checklist\.chk|events\.out\.tfevents.*|(runs|wandb|__pycache__)/.*"
)


def usual_weights(folder: Source, suffixes: tuple[str, ...] = ("",)) -> str | None:
    """The file that `from_pretrained` would load from a folder, among those with the given suffixes."""
    # The config is parsed only if it matters, so that a broken one does not hide the weights.
    if folder.has(CONFIG) and b'"transformers_weights"' in folder.raw_member(CONFIG).read():
        named = read_json_object(folder.member(CONFIG)).get("transformers_weights")
        if isinstance(named, str) and shards.sharded_file(named).endswith(suffixes):
            return named
    names = (file + end for file in _WEIGHTS if file.endswith(suffixes) for end in ("", shards.INDEX))
    return next(filter(folder.has, names), None)


def only_index(folder: Source) -> str | None:
    """A folder's index of shards, whatever it is called."""
    indexes = [name for name in folder.members if name.endswith(shards.INDEX) and "/" not in name]
    if len(indexes) > 1:
        raise InputError(f"it has several shard indexes; name one of {listing(indexes)}")
    return next(iter(indexes), None)


def only_variant(folder: Source) -> str | None:
    """The weights of a folder that has them only as a variant, such as model.fp16.safetensors."""
    found: dict[str, str] = {}
    for stem, suffix in map(posixpath.splitext, _WEIGHTS):
        pattern = rf"{stem}\.(\w+)\{suffix}|{stem}\{suffix}\.index\.(\w+)\.json"
        for match in filter(None, (re.fullmatch(pattern, name) for name in folder.members)):
            found.setdefault(match[1] or match[2], match[0])
    if len(found) > 1:
        raise InputError(f"it has several variants of its weights; name one of {listing(found.values())}")
    return next(iter(found.values()), None)


def stem_to_keep(weights: str) -> str | None:
    """How a converted file's name must begin, if its library insists on that."""
    return next((stem for stem in _OWN_STEMS if weights.startswith(stem)), None)


def is_weights(name: str) -> bool:
    """Whether a file's name is that of weights in some framework, or of their index."""
    return re.fullmatch(_WEIGHT_FILE, name) is not None


def is_shard(name: str) -> bool:
    """Whether a file's name says that it is one of several shards."""
    return re.search(r"-\d{5}-of-(?!0+1\.)\d{5,6}\.\w+$", name) is not None


def is_training_state(name: str) -> bool:
    """Whether a file is one that trainers leave beside a model, and never the model."""
    parts = name.split("/")
    return any(re.fullmatch(_TRAINING_STATE, "/".join(parts[start:])) for start in range(len(parts)))


def config_folder(folder: Source) -> Source | None:
    """The folder itself if it has a config, or else its subfolder in which verl keeps that."""
    for candidate in (folder, folder.subfolder("huggingface")):
        if any(candidate.has(name) for name in _CONFIGS):
            return candidate
    return None


def component_names(folder: Source) -> list[str]:
    """The subfolders that hold the models of a diffusers pipeline. Any other folder has none."""
    if not folder.has(PIPELINE):
        return []
    with_weights = _tops_with_weights(folder)
    return [name for name in read_json_object(folder.member(PIPELINE)) if name in with_weights]


def companion_names(folder: Source) -> list[str]:
    """The files that belong with any copy of a folder's weights."""
    modules = _module_folders(folder)
    # A subfolder with weights of its own is another model, an export or an earlier step.
    others = _tops_with_weights(folder)
    return [
        name
        for name in _visible(folder)
        if name.partition("/")[0] in modules
        or not (
            name.partition("/")[0] in others or re.fullmatch(f"{_TRAINING_STATE}|{_TRAINING_RECORDS}", name)
        )
    ]


def usual_companion_names(folder: Source) -> list[str]:
    """The companions that libraries look for by name, for a folder that may hold anything else too."""
    names = [name for name in (*_CONFIGS, *TOKENIZER_FILES, *_PROCESSOR_FILES) if folder.has(name)]
    has_own_code = CONFIG in names and b'"auto_map"' in folder.raw_member(CONFIG).read()
    return (
        names + [name for name in folder.members if re.fullmatch(r"\w+\.py", name)] if has_own_code else names
    )


def unknown_weights(folder: Source) -> list[str]:
    """The weights in a folder that were not read, and are no copy of its model, companion or training state."""
    read = set(folder.inputs.locations)
    weights = [name for name in _visible(folder) if is_weights(name)]
    # Beside a file that was read, these are its other forms, the other ranks, or the rest of its component.
    known = _module_folders(folder) | {
        _family(name) for name in weights if posixpath.join(folder.location, name) in read
    }
    return [
        name
        for name in weights
        if not (_family(name) in known or re.fullmatch(_OTHER_COPY, name) or is_training_state(name))
    ]


def preferred_to(name: str) -> list[str]:
    """The files that `from_pretrained` would load in place of the weights called `name`."""
    earlier = _WEIGHTS[: _WEIGHTS.index(name)] if name in _WEIGHTS else ()
    return [
        file + end
        for file in earlier
        if stem_to_keep(file) == stem_to_keep(name)
        for end in ("", shards.INDEX)
    ]


def _family(name: str) -> str:
    """A file's subfolder, or else its name without any suffix."""
    return name.partition("/" if "/" in name else ".")[0]


def _tops_with_weights(folder: Source) -> set[str]:
    """The files at the top of a folder that are weights, and the subfolders that hold any."""
    return {name.partition("/")[0] for name in folder.members if is_weights(name)}


def _visible(folder: Source) -> Iterator[str]:
    return (name for name in folder.members if "/." not in "/" + name)


def _module_folders(folder: Source) -> set[str]:
    """The subfolders of a sentence-transformers model's later modules, which may have small weights."""
    if not folder.has("modules.json"):
        return set()
    tops = {name.partition("/")[0] for name in folder.members if "/" in name}
    return {top for top in tops if re.fullmatch(r"[1-9]\d*_\w+", top)}
