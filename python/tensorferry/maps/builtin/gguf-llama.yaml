version: 2
description: "GGUF's llama (with Mistral and Mixtral), under the names of transformers"

sizes:
  query_heads: [llama.attention.head_count, num_attention_heads]
  key_heads: [llama.attention.head_count_kv, llama.attention.head_count, num_key_value_heads, query_heads]

rules:
  - source: token_embd.weight
    target: model.embed_tokens.weight

  # llama.cpp rotates neighbouring rows of a head together, and transformers its two halves.
  - source: "blk.{n:int}.attn_q.{field}"
    target: "model.layers.{n}.self_attn.q_proj.{field}"
    ops: [deinterleave: {axis: 0, groups: query_heads}]
  - source: "blk.{n:int}.attn_k.{field}"
    target: "model.layers.{n}.self_attn.k_proj.{field}"
    ops: [deinterleave: {axis: 0, groups: key_heads}]
  - source: "blk.{n:int}.{matrix:attn_v|attn_output}.{field}"
    target: "model.layers.{n}.self_attn.{matrix:v_proj|o_proj}.{field}"
  - source: "blk.{n:int}.{norm:attn_norm|ffn_norm}.weight"
    target: "model.layers.{n}.{norm:input_layernorm|post_attention_layernorm}.weight"

  # A layer has either one MLP, or experts and their router.
  - source: "blk.{n:int}.{matrix:ffn_gate|ffn_up|ffn_down}.{field}"
    target: "model.layers.{n}.mlp.{matrix:gate_proj|up_proj|down_proj}.{field}"
    optional: true
  - source: "blk.{n:int}.{matrix:ffn_gate_exps|ffn_up_exps|ffn_down_exps}.weight"
    target: "model.layers.{n}.block_sparse_moe.experts.{e}.{matrix:w1|w3|w2}.weight"
    ops: [unstack: e]
    optional: true
  - source: "blk.{n:int}.ffn_gate_inp.weight"
    target: "model.layers.{n}.block_sparse_moe.gate.weight"
    optional: true

  - source: output_norm.weight
    target: model.norm.weight
  - source: output.weight
    target: lm_head.weight
    optional: true

  # No tensor of transformers: `hf` turns it into the config's rope_scaling.
  - source: rope_freqs.weight
    target: rope_freqs.weight
    optional: true
