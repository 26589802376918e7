version: 1
description: GPT-2's fused, transposed projections as ordinary Linear layers

rules:
  - source: wte.weight
    target: embed.weight

  # The output matrix is the embedding. The source leaves it out, and the target spells it out.
  - target: head.weight
    tie: embed.weight

  - source: "h.{n:int}.attn.c_attn.weight"
    target: ["blocks.{n}.q.weight", "blocks.{n}.k.weight", "blocks.{n}.v.weight"]
    ops: [transpose, split: 0]

  - source: "h.{n:int}.attn.c_attn.bias"
    target: ["blocks.{n}.q.bias", "blocks.{n}.k.bias", "blocks.{n}.v.bias"]
    ops: [split: 0]

  - source: "h.{n:int}.{norm:ln_1|ln_2}.{field}"
    target: "blocks.{n}.{norm:attention_norm|mlp_norm}.{field}"

  - source: "h.{n:int}.attn.bias"
    drop: the causal mask is a constant
    optional: true
