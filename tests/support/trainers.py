"""Small Llamas, cut and laid out as each trainer does it."""

import json
import math

import numpy as np

import tensorferry as tf

WIDTH, HEADS, GROUPS, INNER, WORDS = 24, 4, 2, 20, 300
HEAD = WIDTH // HEADS
CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "vocab_size": WORDS,
    "num_hidden_layers": 2,
    "num_attention_heads": HEADS,
    "num_key_value_heads": GROUPS,
}


def llama(layers=2):
    """Random weights under transformers' names."""
    layer = {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
    layer |= {f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qo"}
    layer |= {f"self_attn.{name}_proj": (GROUPS * HEAD, WIDTH) for name in "kv"}
    layer |= {"mlp.gate_proj": (INNER, WIDTH), "mlp.up_proj": (INNER, WIDTH), "mlp.down_proj": (WIDTH, INNER)}
    shapes = {"model.embed_tokens": (WORDS, WIDTH), "model.norm": (WIDTH,), "lm_head": (WORDS, WIDTH)}
    shapes |= {f"model.layers.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()}
    rng = np.random.default_rng(0)
    return {f"{name}.weight": rng.normal(0, 0.3, shape).astype("float32") for name, shape in shapes.items()}


def chunk(array, count, index, axis=0):
    length = math.ceil(array.shape[axis] / count)
    return array.take(range(array.shape[axis])[index * length : (index + 1) * length], axis)


def padded(array, unit):
    return np.pad(array.ravel(), (0, -array.size % unit))


def edit(path, change):
    """Load a rank's file, let `change` alter it, and save it again."""
    state = tf.open(path).tree
    change(state)
    tf.save(state, path, force=True)


def write_zero(folder, model, stage, ranks, frozen=(), keeps_padding=False):
    """`keeps_padding` is what BF16_Optimizer does."""
    trained = {name: array for name, array in model.items() if name not in frozen}
    groups = [{name: array for name, array in trained.items() if array.ndim == n} for n in (2, 1)]
    step = folder / "global_step7"
    for rank in range(ranks):
        if stage == 3:
            pieces = ([chunk(padded(a, ranks), ranks, rank) for a in group.values()] for group in groups)
            masters = {"fp32_flat_groups": list(map(np.concatenate, pieces)), "partition_count": ranks}
        else:
            flats = [np.concatenate([array.ravel() for array in group.values()]) for group in groups]
            lengths = [2 * math.ceil(flat.size / 2 / ranks) for flat in flats]
            flats = [padded(flat, 2 * ranks) for flat in flats] if keeps_padding else flats
            parts = [flat[rank * n : (rank + 1) * n].copy() for flat, n in zip(flats, lengths, strict=True)]
            masters = {"single_partition_of_fp32_groups": parts, "partition_count": [ranks] * 2}
        optimizer = step / f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt"
        tf.save({"optimizer_state_dict": masters}, optimizer)
        state = {"param_shapes": [{name: array.shape for name, array in group.items()} for group in groups]}
        if stage == 3:
            state["module"] = {name: np.zeros(0, "float16") for name in model}
            state["frozen_param_shapes"] = {name: model[name].shape for name in frozen}
            state["frozen_param_fragments"] = {n: chunk(padded(model[n], ranks), ranks, rank) for n in frozen}
            tf.save(state, step / f"zero_pp_rank_{rank}_mp_rank_00_model_states.pt")
        elif rank == 0:
            state["module"] = {n: a if n in frozen else a.astype("float16") for n, a in model.items()}
            tf.save(state, step / "mp_rank_00_model_states.pt")
    (folder / "latest").write_text(step.name)
    return folder


def write_fsdp(folder, model, ranks):
    """The attributes of DTensors, with the mesh as PyTorch 2.8 and earlier stored it."""
    for rank in range(ranks):
        mesh = {"mesh": np.arange(ranks), "_coordinate_on_dim": [rank]}
        state = {
            name: {
                "_local_tensor": chunk(array, ranks, rank),
                "_spec": {"mesh": mesh, "placements": ({"dim": 0},), "tensor_meta": (array.shape,)},
            }
            for name, array in model.items()
        }
        tf.save(state, folder / f"model_world_size_{ranks}_rank_{rank}.pt")
    return folder


def write_sharded_safetensors(folder, model, ranks):
    for rank in range(ranks):
        places = {
            name: {"saved_offsets": [min(rank * math.ceil(len(a) / ranks), len(a)), *[0] * (a.ndim - 1)]}
            for name, a in model.items()
        }
        tf.save(
            {name: chunk(array, ranks, rank) for name, array in model.items()},
            folder / f"shard-{rank + 1:05}-model-00001-of-00001.safetensors",
            metadata={"DCP_SHARDING_INFO": json.dumps(places)},
        )
    return folder


def write_meta(folder, model, ranks, **params):
    def paired(array):
        return array.reshape(-1, 2, HEAD // 2, WIDTH).swapaxes(1, 2).reshape(array.shape)

    names = {"model.": "", "embed_tokens": "tok_embeddings", "lm_head": "output", "self_attn": "attention"}
    names |= {"mlp": "feed_forward", "gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}
    names |= {"input_layernorm": "attention_norm", "post_attention_layernorm": "ffn_norm"}
    names |= {f"{name}_proj": f"w{name}" for name in "qkvo"}
    for rank in range(ranks):
        state = {}
        for name, array in model.items():
            for old, new in names.items():
                name = name.replace(old, new)
            array = paired(array) if ".wq." in name or ".wk." in name else array
            axis = int(".wo." in name or ".w2." in name)
            state[name] = array if array.ndim == 1 else chunk(array, ranks, rank, axis)
        tf.save(state, folder / f"consolidated.{rank:02}.pth")
    params = {"dim": WIDTH, "n_heads": HEADS, "n_kv_heads": GROUPS, "norm_eps": 1e-6, **params}
    (folder / "params.json").write_text(json.dumps(params))
    return folder


def write_megatron(folder, model, ranks, stages, **args):
    """`stages` has, for each pipeline stage, the layers of each of its virtual stages."""
    args = {
        "num_layers": sum(len(layers) for stage in stages for layers in stage),
        "hidden_size": WIDTH,
        "num_attention_heads": HEADS,
        "group_query_attention": True,
        "num_query_groups": GROUPS,
        "vocab_size": WORDS,
        "padded_vocab_size": WORDS + 4,
        "untie_embeddings_and_output_weights": True,
        "tensor_model_parallel_size": ranks,
        "pipeline_model_parallel_size": len(stages),
        **args,
    }
    for rank in range(ranks):

        def cut(name, axis=0, rank=rank):
            array = model[f"{name}.weight"]
            return chunk(np.pad(array, [(0, 4 * (len(array) == WORDS)), (0, 0)]), ranks, rank, axis)

        for number, stage in enumerate(stages):
            chunks = [{} for _ in stage]
            for state, layers in zip(chunks, stage, strict=True):
                for place, layer in enumerate(layers):
                    old, new = f"model.layers.{layer}", f"decoder.layers.{place}"
                    heads = [
                        cut(f"{old}.self_attn.{n}_proj").reshape(GROUPS // ranks, -1, WIDTH) for n in "qkv"
                    ]
                    state[f"{new}.self_attention.linear_qkv.weight"] = np.hstack(heads).reshape(-1, WIDTH)
                    state[f"{new}.self_attention.linear_proj.weight"] = cut(f"{old}.self_attn.o_proj", 1)
                    state[f"{new}.mlp.linear_fc1.weight"] = np.vstack(
                        [cut(f"{old}.mlp.{n}_proj") for n in ("gate", "up")]
                    )
                    state[f"{new}.mlp.linear_fc2.weight"] = cut(f"{old}.mlp.down_proj", 1)
                    state[f"{new}.input_layernorm.weight"] = model[f"{old}.input_layernorm.weight"]
                    state[f"{new}.mlp.linear_fc1.layer_norm_weight"] = model[
                        f"{old}.post_attention_layernorm.weight"
                    ]
            if number == 0:
                chunks[0]["embedding.word_embeddings.weight"] = cut("model.embed_tokens")
            if number == len(stages) - 1:
                chunks[-1]["decoder.final_layernorm.weight"] = model["model.norm.weight"]
                chunks[-1]["output_layer.weight"] = cut("lm_head")
            state = {f"model{n if len(chunks) > 1 else ''}": state for n, state in enumerate(chunks)}
            name = f"mp_rank_{rank:02}" + (f"_{number:03}" if len(stages) > 1 else "")
            path = folder / "iter_0000007" / name / "model_optim_rng.pt"
            tf.save({"args": args, "checkpoint_version": 3.0, **state}, path)
    (folder / "latest_checkpointed_iteration.txt").write_text("7\n")
    return folder
