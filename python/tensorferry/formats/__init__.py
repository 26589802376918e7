"""The built-in formats and network families, as rows of the registry. Listing them imports none."""

from tensorferry.plugin.contract import Family, Format
from tensorferry.plugin.registry import Registry

_FROM_SEQUENTIAL = "tensorferry.nn.sequential:as_nnet1"


def _trainer(name: str, module: str, *piece_marks: str) -> Format:
    reader = f"tensorferry.formats.trainers.{module}:READER"
    return Format(name, reader, folders=True, files=False, piece_marks=piece_marks)


# In the order of recognition: the surest signatures first, and plain pickles after their dialects.
# The first that has a `file_name` is what a folder gets by default.
FORMATS = (
    Format(
        "safetensors",
        "tensorferry.formats.safetensors:READER",
        "tensorferry.formats.safetensors:WRITER",
        suffixes=(".safetensors",),
        keeps=("metadata",),
        file_name="model.safetensors",
        indexed=True,
    ),
    # Before PyTorch's own folders, since one of Megatron's is such a folder with more to it.
    _trainer("deepspeed", "deepspeed", "_model_states.pt", "_optim_states.pt"),
    _trainer("fsdp", "fsdp", "_world_size_", ".DTensor", ".ShardedTensor"),
    _trainer("megatron", "megatron", "model_optim_rng.pt", "model_rng.pt", "common.pt"),
    _trainer("meta-llama", "meta", "consolidated."),
    _trainer("sharded-safetensors", "sharded_safetensors", "DCP_SHARDING_INFO"),
    Format(
        "torch",
        "tensorferry.formats.torch:READER",
        "tensorferry.formats.torch.writer:WRITER",
        suffixes=(".pt", ".pth", ".bin", ".ckpt", ".pth.tar"),
        folders=True,
        keeps=("ties", "metadata"),
        file_name="pytorch_model.bin",
        indexed=True,
        piece_marks=(".distcp", "checkpoint.metadata.Metadata"),
    ),
    Format(
        "npz",
        "tensorferry.formats.npz:READER",
        "tensorferry.formats.npz:WRITER",
        suffixes=(".npz",),
        magic=(b"PK",),
    ),
    Format(
        "npy",
        "tensorferry.formats.npy:READER",
        "tensorferry.formats.npy:WRITER",
        suffixes=(".npy",),
        magic=(b"\x93NUMPY",),
    ),
    Format(
        "gguf",
        "tensorferry.formats.gguf:READER",
        suffixes=(".gguf",),
        magic=(b"GGUF",),
        indexed=True,
        folders=True,
    ),
    # Before the formats with no magic: a data shard can begin with any bytes, and is known by its name.
    Format(
        "tensorflow",
        "tensorferry.formats.tensorflow:READER",
        suffixes=(".pb", ".index"),
        folders=True,
        prefix_endings=(".index", "-00000-of-00001"),
    ),
    Format(
        "kaldi",
        "tensorferry.formats.kaldi.file:READER",
        "tensorferry.formats.kaldi.file.models:WRITER",
        suffixes=(".nnet", ".mdl", ".raw", ".mat", ".vec", ".dbn", ".feature_transform"),
        from_module=_FROM_SEQUENTIAL,
    ),
    Format(
        "kaldi-text",
        "tensorferry.formats.kaldi.file:READER",
        "tensorferry.formats.kaldi.file.models:WRITER",
        suffixes=(".txt", ".mvn"),
        from_module=_FROM_SEQUENTIAL,
    ),
    Format(
        "ark",
        "tensorferry.formats.kaldi.file.table:READER",
        "tensorferry.formats.kaldi.file.table:WRITER",
        suffixes=(".ark",),
        table="tensorferry.formats.kaldi.file.table:TABLE",
        specifiers="tensorferry.formats.kaldi.specifiers:parse",
    ),
    Format(
        "ark-text",
        "tensorferry.formats.kaldi.file.table:READER",
        "tensorferry.formats.kaldi.file.table:WRITER",
        suffixes=(".ark.txt",),
        table="tensorferry.formats.kaldi.file.table:TABLE",
        specifiers="tensorferry.formats.kaldi.specifiers:parse",
    ),
    Format(
        "t7",
        "tensorferry.formats.torch7.file:READER",
        "tensorferry.formats.torch7.file.writer:WRITER",
        suffixes=(".t7",),
        keeps=("ties",),
    ),
    Format(
        "paddle",
        "tensorferry.formats.paddle:READER",
        "tensorferry.formats.paddle.pickles:WRITER",
        suffixes=(".pdparams", ".pdopt"),
        folders=True,
        prefix_endings=(".pdparams", ".pdiparams"),
    ),
    Format("onnx", "tensorferry.formats.onnx:READER", suffixes=(".onnx",), magic=(b"\x08",)),
    Format("flax", "tensorferry.formats.flax:READER", suffixes=(".msgpack", ".mpack")),
    Format(
        "hdf5",
        "tensorferry.formats.hdf5:READER",
        suffixes=(".h5", ".hdf5", ".keras", ".weights.json"),
        folders=True,
        extra="hdf5",
    ),
    Format(
        "pdnn",
        "tensorferry.formats.pdnn.file:READER",
        "tensorferry.formats.pdnn.file.writer:WRITER",
        suffixes=(".param",),
        borrowed_suffixes=(".pkl", ".pickle"),
    ),
    Format(
        "pickle",
        "tensorferry.formats.pickle:READER",
        "tensorferry.formats.pickle:WRITER",
        suffixes=(".pkl", ".pickle"),
        keeps=("ties",),
    ),
)

FAMILIES = (
    Family("kaldi", "tensorferry.formats.kaldi.network.hooks:HOOKS", kinds=("nnet1", "nnet2", "nnet3")),
    Family("fsmn", "tensorferry.formats.fsmn.network.hooks:HOOKS", kinds=("nnet1",)),
    Family("torch7", "tensorferry.formats.torch7.network.hooks:HOOKS", kinds=("torch7",)),
    Family("pdnn", "tensorferry.formats.pdnn.network.hooks:HOOKS", kinds=("pdnn-cfg",), formats=("pdnn",)),
)

registry = Registry(FORMATS, FAMILIES)
