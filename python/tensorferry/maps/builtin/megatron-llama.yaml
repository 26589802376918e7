version: 2
description: "Megatron's Llama-like GPTModel, under the names of transformers' LlamaForCausalLM"

# A model has one of three sets of names, so no rule is required. The way back gives those of torch_dist.
optional: true

sizes:
  query_heads: num_attention_heads
  key_heads: [num_query_groups, num_key_value_heads, query_heads]
  head_rows: [kv_channels, head_dim, hidden_size / query_heads]
  query_rows: query_heads / key_heads * head_rows
  words: [vocab_size, padded_vocab_size]

rules:
  - source: "{matrix:embedding.word_embeddings|output_layer}.weight"
    target: "{matrix:model.embed_tokens|lm_head}.weight"
    ops: [narrow: {length: words}]
    reverse: {ops: [grow: padded_vocab_size]}
  - source: decoder.final_layernorm.weight
    target: model.norm.weight

  # torch_dist stacks the layers. Each group of heads has its queries, then one key and one value.
  - source: "decoder.layers.self_attention.linear_qkv.{v:weight|bias}"
    target: &qkv
      - "model.layers.{n}.self_attn.q_proj.{v}"
      - "model.layers.{n}.self_attn.k_proj.{v}"
      - "model.layers.{n}.self_attn.v_proj.{v}"
    ops:
      - unstack: n
      - &by_group {split: {axis: 0, groups: key_heads, sizes: [query_rows, head_rows, head_rows]}}
  - source: "decoder.layers.mlp.linear_fc1.{v:weight|bias}"
    target: &gate_and_up ["model.layers.{n}.mlp.gate_proj.{v}", "model.layers.{n}.mlp.up_proj.{v}"]
    ops: [unstack: n, split: 0]
  - source: "decoder.layers.{module:self_attention.linear_proj|mlp.linear_fc2}.{v:weight|bias}"
    target: &second "model.layers.{n}.{module:self_attn.o_proj|mlp.down_proj}.{v}"
    ops: [unstack: n]
  - source: "decoder.layers.{norm:self_attention.linear_qkv|mlp.linear_fc1}.layer_norm_weight"
    target: &norms "model.layers.{n}.{norm:input_layernorm|post_attention_layernorm}.weight"
    ops: [unstack: n]
  - source: "decoder.layers.self_attention.{which:q|k}_layernorm.weight"
    target: &head_norms "model.layers.{n}.self_attn.{which}_norm.weight"
    ops: [unstack: n]

  # The mp_rank_* folders number the layers. Without Transformer Engine the norms are modules of their own.
  - {source: "decoder.layers.{n:int}.self_attention.linear_qkv.{v:weight|bias}", target: *qkv, ops: [*by_group]}
  - {source: "decoder.layers.{n:int}.mlp.linear_fc1.{v:weight|bias}", target: *gate_and_up, ops: [split: 0]}
  - source: "decoder.layers.{n:int}.{module:self_attention.linear_proj|mlp.linear_fc2}.{v:weight|bias}"
    target: *second
  - source: "decoder.layers.{n:int}.{norm:self_attention.linear_qkv|mlp.linear_fc1}.layer_norm_weight"
    target: *norms
  - {source: "decoder.layers.{n:int}.{norm:input_layernorm|pre_mlp_layernorm}.weight", target: *norms}
  - {source: "decoder.layers.{n:int}.self_attention.{which:q|k}_layernorm.weight", target: *head_norms}
  - source: ["decoder.layers.{n:int}.mlp.linear_fc1.{v:weight|bias}_w", "decoder.layers.{n}.mlp.linear_fc1.{v}_v"]
    target: *gate_and_up

  # Models from before megatron-core, without their "language_model." in front.
  - {source: "encoder.layers.{n:int}.self_attention.query_key_value.{v:weight|bias}", target: *qkv, ops: [*by_group]}
  - {source: "encoder.layers.{n:int}.mlp.dense_h_to_4h.{v:weight|bias}", target: *gate_and_up, ops: [split: 0]}
  - source: "encoder.layers.{n:int}.{module:self_attention.dense|mlp.dense_4h_to_h}.{v:weight|bias}"
    target: *second
  - {source: "encoder.layers.{n:int}.{norm:input_norm|post_attention_norm}.weight", target: *norms}
  - {source: "encoder.layers.{n:int}.{norm:input_layernorm|post_attention_layernorm}.weight", target: *norms}
  - {source: "encoder.{norm:final_norm|final_layernorm}.weight", target: model.norm.weight, reverse: skip}

  - source: "{module:prefix}inv_freq"
    drop: a constant that the model makes for itself
