version: 2
description: "GGUF's qwen2, under the names of transformers. Unlike llama's, its rows keep their order."

rules:
  - source: token_embd.weight
    target: model.embed_tokens.weight
  - source: "blk.{n:int}.{matrix:attn_q|attn_k|attn_v|attn_output}.{field}"
    target: "model.layers.{n}.self_attn.{matrix:q_proj|k_proj|v_proj|o_proj}.{field}"
  - source: "blk.{n:int}.{matrix:ffn_gate|ffn_up|ffn_down}.weight"
    target: "model.layers.{n}.mlp.{matrix:gate_proj|up_proj|down_proj}.weight"
  - source: "blk.{n:int}.{norm:attn_norm|ffn_norm}.weight"
    target: "model.layers.{n}.{norm:input_layernorm|post_attention_layernorm}.weight"
  - source: output_norm.weight
    target: model.norm.weight
  - source: output.weight
    target: lm_head.weight
    optional: true
