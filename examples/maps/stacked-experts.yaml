version: 2
description: Stacked layers and experts, and a fused attention with grouped queries, as one tensor each
unmatched: keep

sizes:
  heads: num_attention_heads
  groups: [num_key_value_heads, heads]
  head: [head_dim, hidden_size / heads]

rules:
  # [layers, rows, hidden]. Each group has its query heads, then one key and one value.
  - source: qkv
    target: ["layers.{n}.q", "layers.{n}.k", "layers.{n}.v"]
    ops:
      - unstack: n
      - split: {axis: 0, groups: groups, sizes: [heads / groups * head, head, head]}

  # [layers, experts, in, out]
  - source: experts
    target: "layers.{n}.experts.{e}"
    ops: [unstack: n, unstack: e, transpose]

  - source: "norm_{n+1}"
    target: "layers.{n}.norm"
