version: 2
description: "Meta's Llama (consolidated.NN.pth), under the names of transformers' LlamaForCausalLM"

sizes:
  query_heads: [n_heads, num_attention_heads]
  key_heads: [n_kv_heads, n_heads, num_key_value_heads, query_heads]

rules:
  - source: tok_embeddings.weight
    target: model.embed_tokens.weight

  # Meta rotates neighbouring rows of a head together, and transformers its two halves.
  - source: "layers.{n:int}.attention.wq.weight"
    target: "model.layers.{n}.self_attn.q_proj.weight"
    ops: [deinterleave: {axis: 0, groups: query_heads}]
  - source: "layers.{n:int}.attention.wk.weight"
    target: "model.layers.{n}.self_attn.k_proj.weight"
    ops: [deinterleave: {axis: 0, groups: key_heads}]
  - source: "layers.{n:int}.attention.{matrix:wv|wo}.weight"
    target: "model.layers.{n}.self_attn.{matrix:v_proj|o_proj}.weight"
  - source: "layers.{n:int}.feed_forward.{matrix:w1|w3|w2}.weight"
    target: "model.layers.{n}.mlp.{matrix:gate_proj|up_proj|down_proj}.weight"
  - source: "layers.{n:int}.{norm:attention_norm|ffn_norm}.weight"
    target: "model.layers.{n}.{norm:input_layernorm|post_attention_layernorm}.weight"

  - source: norm.weight
    target: model.norm.weight
  - source: output.weight
    target: lm_head.weight
    optional: true

  - source: "{layer:prefix}rope.freqs"
    drop: a constant that the model makes for itself
    optional: true
