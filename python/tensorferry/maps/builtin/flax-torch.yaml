version: 2
description: "Flax's ordinary layers under PyTorch's names and layouts"
optional: true
# PyTorch has no collections, so `params.` and `batch_stats.` go. The way back gives what was there, or else both.
remember: flax
sizes:
  heads: [num_heads, num_attention_heads]

rules:
  - source: "{p:prefix}opt_state.{rest:any}"
    drop: "the optimizer's state"
  - source: step
    when: {rank: 0}
    drop: "the optimizer's state"
  - target: "{p:prefix}num_batches_tracked"
    drop: "Flax does not count batches"

  # --layer GLOB=other keeps a tensor as it is.
  - source: "{name:any}"
    target: "{name}"
    when: {layer: other}

  # MultiHeadDotProductAttention. PyTorch stacks the three projections, unless keys or values have another width.
  - source: ["{c:params.|}{l:prefix}query.kernel", "{c}{l}key.kernel", "{c}{l}value.kernel"]
    target: "{l}in_proj_weight"
    when: {rank: 3, equal_axes: [0, 1, 2], sibling: "{c}{l}out.kernel"}
    ops: [flatten: {axis: 1, first: heads}, transpose, concat: 0]
    reverse: {when: {rank: 2}}
  - source: ["{c:params.|}{l:prefix}query.kernel", "{c}{l}key.kernel", "{c}{l}value.kernel"]
    target: ["{l}q_proj_weight", "{l}k_proj_weight", "{l}v_proj_weight"]
    when: {rank: 3, equal_axes: [1, 2], sibling: "{c}{l}out.kernel"}
    ops: [flatten: {axis: 1, first: heads}, transpose]
    reverse: {when: {rank: 2}}
  - source: ["{c:params.|}{l:prefix}query.bias", "{c}{l}key.bias", "{c}{l}value.bias"]
    target: "{l}in_proj_bias"
    when: {rank: 2, equal_axes: [0, 1]}
    ops: [flatten: {axis: 0, first: heads}, concat: 0]
    reverse: {when: {rank: 1}}
  - source: "{c:params.|}{l:prefix}out.kernel"
    target: "{l}out_proj.weight"
    when: {rank: 3, sibling: "{c}{l}query.kernel"}
    ops: [flatten: {axis: 0, first: heads}, transpose]
    reverse: {when: {rank: 2, without: "{l}q_proj.weight"}}
  - source: "{c:params.|}{l:prefix}out.bias"
    target: "{l}out_proj.bias"
    when: {sibling: "{c}{l}query.bias"}
    reverse: {when: {without: "{l}q_proj.weight"}}

  # Layers whose kind --layer gives. Flax's ConvTranspose does not flip its kernel, and PyTorch's does.
  - source: "{c:params.|}{l:prefix}kernel"
    target: "{l}weight"
    when: {layer: linear, rank: 2}
    ops: [transpose]
  - source: "{c:params.|}{l:prefix}embedding"
    target: "{l}weight"
    when: {layer: embedding, rank: 2}
  - source: "{c:params.|}{l:prefix}kernel"
    target: "{l}weight"
    when: {layer: conv, rank: [3, 4, 5]}
    ops: [permute: [-1, -2, ...]]
  - source: "{c:params.|}{l:prefix}kernel"
    target: "{l}weight"
    when: {layer: transposed_conv, rank: 3}
    ops: &transposed_1d [flip: 0, permute: [-2, -1, ...]]
  - source: "{c:params.|}{l:prefix}kernel"
    target: "{l}weight"
    when: {layer: transposed_conv, rank: 4}
    ops: &transposed_2d [flip: [0, 1], permute: [-2, -1, ...]]
  - source: "{c:params.|}{l:prefix}kernel"
    target: "{l}weight"
    when: {layer: transposed_conv, rank: 5}
    ops: [flip: [0, 1, 2], permute: [-2, -1, ...]]

  # Layers that have no name of their own are named after their class.
  - source: "{c:params.|}{l:prefix}Conv_{n:int}.kernel"
    target: "{l}Conv_{n}.weight"
    when: {rank: [3, 4, 5]}
    ops: [permute: [-1, -2, ...]]
  - source: "{c:params.|}{l:prefix}ConvTranspose_{n:int}.kernel"
    target: "{l}ConvTranspose_{n}.weight"
    when: {rank: 3}
    ops: *transposed_1d
  - source: "{c:params.|}{l:prefix}ConvTranspose_{n:int}.kernel"
    target: "{l}ConvTranspose_{n}.weight"
    when: {rank: 4}
    ops: *transposed_2d

  # Layers that the names and shapes of their weights give away.
  - source: "{c:params.|}{l:prefix}kernel"
    target: "{l}weight"
    when: {rank: 2, without: "{c}{l}scale"}
    ops: [transpose]
    layer: linear
    reverse: {when: {rank: 2, sibling: "{l}bias", sibling_axis: 0}}
  - source: "{c:params.|}{l:prefix}embedding"
    target: "{l}weight"
    when: {rank: 2}
    layer: embedding
    reverse: skip
  - source: "{c:params.|}{l:prefix}scale"
    target: "{l}weight"
    when: {rank: 1}
  - source: "batch_stats.{l:prefix}{v:mean|var}"
    target: "{l}running_{v}"

  # Nothing else is guessed. A convolution and a transposed one have kernels of the same shape.
  - source: "{l:prefix}kernel"
    ask: &kind "which layer is it? Pass --layer 'GLOB=KIND' with linear, embedding, conv, transposed_conv or other"
  - target: "{l:prefix}weight"
    when: {rank: [2, 3, 4, 5]}
    ask: *kind

  # Biases and free parameters are the same on both sides.
  - source: "{c:params.|}{name:any}"
    target: "{name}"
