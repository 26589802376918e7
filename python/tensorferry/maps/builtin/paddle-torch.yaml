version: 1
description: "Paddle's ordinary layers under PyTorch's names and layouts"
optional: true

rules:
  # --layer '*_proj.*=projection' keeps attention projections apart, for models that do not use
  # torch.nn.MultiheadAttention.
  - source: "{name:any}"
    target: "{name}"
    when: {layer: projection, rank: 2}
    ops: [transpose]
  - source: "{name:any}"
    target: "{name}"
    when: {layer: projection}

  # MultiHeadAttention. PyTorch stacks the three projections, unless keys or values have another width.
  - source: ["{p:prefix}q_proj.weight", "{p}k_proj.weight", "{p}v_proj.weight"]
    target: "{p}in_proj_weight"
    when: {rank: 2, sibling: "{p}out_proj.weight", equal_axes: [0, 1]}
    ops: [transpose, {concat: 0}]
  - source: ["{p:prefix}q_proj.weight", "{p}k_proj.weight", "{p}v_proj.weight"]
    target: ["{p}q_proj_weight", "{p}k_proj_weight", "{p}v_proj_weight"]
    when: {rank: 2, sibling: "{p}out_proj.weight", equal_axes: 1}
    ops: [transpose]
    reverse: {when: {rank: 2}}
  - source: ["{p:prefix}q_proj.bias", "{p}k_proj.bias", "{p}v_proj.bias"]
    target: "{p}in_proj_bias"
    when: {rank: 1, sibling: "{p}out_proj.weight", equal_axes: 0}
    ops: [{concat: 0}]

  # LSTM, GRU and SimpleRNN have PyTorch's names and layouts, and store everything again under their cells.
  - source: "{p:prefix}{n:int}.cell.{w:weight_ih|weight_hh|weight_ho|bias_ih|bias_hh}"
    tie: "{p}{w}_l{n}"
    when: {without: "{p}{w}_l{n}_reverse"}
  - source: "{p:prefix}{n:int}.{way:cell_fw|cell_bw}.{w:weight_ih|weight_hh|weight_ho|bias_ih|bias_hh}"
    tie: "{p}{w}_l{n}{way:|_reverse}"
    when: {sibling: "{p}{w}_l{n}_reverse"}

  # Static graphs name variables, not layers. The static_ kinds remember that for the way back.
  - source: "{layer:any}.w_0"
    target: "{layer}.weight"
    when: {layer: linear, rank: 2}
    ops: [transpose]
    layer: static_linear
    reverse: {when: {layer: static_linear}, layer: linear}
  - source: "{layer:any}.w_0"
    target: "{layer}.weight"
    when: {layer: [embedding, transposed_linear, other]}
    layer: static_embedding
    reverse: {when: {layer: static_embedding}, layer: embedding}
  - source: "{layer:any}.w_0"
    target: "{layer}.weight"
    when: {rank: 2, sibling: "{layer}.b_0", sibling_axis: 1}
    ops: [transpose]
    layer: static_linear
    reverse: skip
  - source: "{layer:any}.w_0"
    when: {rank: 2}
    ask: "Linear or Embedding? Pass --layer 'GLOB=linear' or --layer 'GLOB=embedding'"
  - source: "{layer:any}.{v:w_1|w_2}"
    target: "{layer}.{v:running_mean|running_var}"
    when: {layer: batch_norm}
    layer: static_batch_norm
    reverse: {when: {layer: static_batch_norm}, layer: batch_norm}
  - source: "{layer:any}.{v:w_0|b_0}"
    target: "{layer}.{v:weight|bias}"
    layer: static
    reverse: {when: {layer: static}}

  # BatchNorm
  - source: "{p:prefix}{v:_mean|_variance}"
    target: "{p}{v:running_mean|running_var}"
  - target: "{p:prefix}num_batches_tracked"
    drop: "Paddle does not count batches"

  # InstanceNorm and PReLU. In PyTorch they look like any other normalisation, so the way back needs their kind.
  - source: "{p:prefix}scale"
    target: "{p}weight"
    when: {rank: 1, sibling: "{p}bias", without: "{p}weight"}
    layer: instance_norm
    reverse: {when: {layer: instance_norm, rank: 1}}
  - source: "{p:prefix}_weight"
    target: "{p}weight"
    when: {rank: 1}
    layer: prelu
    reverse: {when: {layer: prelu}}

  # Linear is transposed and Embedding is not. A bias of the right length proves a Linear; nothing is guessed.
  - source: "{name:any}"
    target: "{name}"
    when: {layer: linear, rank: 2}
    ops: [transpose]
  - source: "{name:any}"
    target: "{name}"
    when: {layer: [embedding, transposed_linear, other]}
  - source: "{p:prefix}weight"
    target: "{p}weight"
    when: {rank: 2, sibling: "{p}bias", sibling_axis: 1}
    ops: [transpose]
    layer: linear
    reverse: {when: {rank: 2, sibling: "{p}bias", sibling_axis: 0}}
  - source: "{p:prefix}out_proj.weight"
    target: "{p}out_proj.weight"
    when: {rank: 2, sibling: "{p}q_proj.weight"}
    ops: [transpose]
    layer: linear
    reverse: {when: {rank: 2, sibling: "{p}in_proj_weight"}}
  - source: "{p:prefix}weight"
    target: "{p}weight"
    when: {rank: 2}
    ask: "Linear or Embedding? Pass --layer 'GLOB=linear' or --layer 'GLOB=embedding'"

  # Convolutions, the other normalisations, biases and free parameters are the same on both sides.
  - source: "{name:any}"
    target: "{name}"
