version: 2
description: "Keras's ordinary layers under PyTorch's names and layouts"
optional: true
# Each version of Keras spells a weight differently: kernel, kernel:0, vars.0 or NAME_W.
# The way back gives the spelling that was there, or else the first.
remember: keras
sizes:
  heads: [num_heads, num_attention_heads]

rules:
  - source: "{top:optimizer|optimizer_weights}.{rest:any}"
    drop: "the optimizer's state"
  - source: "{top:metrics|_compile_metrics|_loss_tracker}.{rest:any}"
    drop: "the state of a metric"
  - source: "{layer:any}seed_generator.vars.0"
    drop: "the state of a random generator"
  - target: "{p:prefix}num_batches_tracked"
    drop: "Keras does not count batches"

  # --layer GLOB=other keeps a tensor as it is.
  - source: "{name:any}"
    target: "{name}"
    when: {layer: other}
  - source: "{name:any}"
    when: {layer: quantized}
    ask: "a quantised layer has no equal in PyTorch; keep it with --layer 'GLOB=other'"

  # MultiHeadAttention. PyTorch stacks the three projections, unless keys or values have another width.
  - source:
      - "{l:any}.{u:|_}query{v:.kernel|.kernel:0|_dense.vars.0}"
      - "{l}.{u}key{v}"
      - "{l}.{u}value{v}"
    target: "{l}.in_proj_weight"
    when: {rank: 3, equal_axes: [0, 1, 2]}
    ops: [flatten: {axis: 1, first: heads}, transpose, concat: 0]
    reverse: {when: {rank: 2}}
  - source:
      - "{l:any}.{u:|_}query{v:.kernel|.kernel:0|_dense.vars.0}"
      - "{l}.{u}key{v}"
      - "{l}.{u}value{v}"
    target: ["{l}.q_proj_weight", "{l}.k_proj_weight", "{l}.v_proj_weight"]
    when: {rank: 3, equal_axes: [1, 2]}
    ops: [flatten: {axis: 1, first: heads}, transpose]
    reverse: {when: {rank: 2}}
  - source:
      - "{l:any}.{u:|_}query{v:.bias|.bias:0|_dense.vars.1}"
      - "{l}.{u}key{v}"
      - "{l}.{u}value{v}"
    target: "{l}.in_proj_bias"
    when: {rank: 2, equal_axes: [0, 1]}
    ops: [flatten: {axis: 0, first: heads}, concat: 0]
    reverse: {when: {rank: 1}}
  - source: "{l:any}.{o:attention_output|output_dense|_output_dense}{v:.kernel|.kernel:0|.vars.0}"
    target: "{l}.out_proj.weight"
    when: {rank: 3}
    ops: [flatten: {axis: 0, first: heads}, transpose]
    reverse: {when: {rank: 2, without: "{l}.q_proj.weight"}}
  - source: "{l:any}.{o:attention_output|output_dense|_output_dense}{v:.bias|.bias:0|.vars.1}"
    target: "{l}.out_proj.bias"
    when: {sibling: "{l}.{o:query|query_dense|_query_dense}{v}"}
    reverse: {when: {without: "{l}.q_proj.weight"}}

  # LSTM, SimpleRNN and GRU. The levels below the layer, its direction and its cell, are not in PyTorch's names.
  - source: "{l:any}{c:.forward|.backward|.cell|.lstm_cell|.simple_rnn_cell|}{inner:any}.\
      {v:kernel|kernel:0|vars.0|recurrent_kernel|recurrent_kernel:0|vars.1}"
    target: "{l}.weight_{v:ih|ih|ih|hh|hh|hh}_l0{c:|_reverse||||}"
    when: {layer: [lstm, rnn], rank: 2}
    ops: [transpose]
  - source: "{l:any}{c:.forward|.backward|.cell|.lstm_cell|.simple_rnn_cell|}{inner:any}.{v:bias|bias:0|vars.2}"
    target: ["{l}.bias_ih_l0{c:|_reverse||||}", "{l}.bias_hh_l0{c:|_reverse||||}"]
    when: {layer: [lstm, rnn], rank: 1}
    ops: [with_zeros]
  # Keras has a GRU's gates in the order z, r, h, and PyTorch in the order r, z, h.
  - source: "{l:any}{c:.forward|.backward|.cell|.gru_cell|}{inner:any}.\
      {v:kernel|kernel:0|vars.0|recurrent_kernel|recurrent_kernel:0|vars.1}"
    target: "{l}.weight_{v:ih|ih|ih|hh|hh|hh}_l0{c:|_reverse|||}"
    when: {layer: gru, rank: 2}
    ops: [transpose, reorder: [1, 0, 2]]
  - source: "{l:any}{c:.forward|.backward|.cell|.gru_cell|}{inner:any}.{v:bias|bias:0|vars.2}"
    target: ["{l}.bias_ih_l0{c:|_reverse|||}", "{l}.bias_hh_l0{c:|_reverse|||}"]
    when: {layer: gru, rank: 2}
    ops: [split: 0, squeeze: 0, reorder: [1, 0, 2]]
    reverse: {when: {layer: gru, rank: 1}}
  - source: "{l:any}.{v:bias|bias:0|vars.2}"
    when: {layer: gru}
    ask: "a GRU with one row of biases (reset_after=False) has no equal in PyTorch; keep it with --layer 'GLOB=other'"
  - source: "{l:any}.{v:kernel|kernel:0}"
    when: {sibling: "{l}.recurrent_{v}"}
    ask: &recurrent "which recurrent layer is it? Pass --layer 'GLOB=lstm', gru (if reset_after=True), rnn or other"
  - source: "{l:any}.recurrent_{v:kernel|kernel:0}"
    ask: *recurrent
  - target: "{l:any}.{v:weight|bias}_{w:ih|hh}_l0{way:|_reverse}"
    ask: *recurrent
  - target: "{l:any}.{v:weight|bias}_{w:ih|hh|hr}_l{n:int}{way:|_reverse}"
    ask: "Keras has neither stacked nor projected layers; keep it with --layer 'GLOB=other'"

  # A separable convolution is two layers in PyTorch.
  - source: "{l:any}.{v:depthwise_kernel|depthwise_kernel:0|vars.0}"
    target: "{l}.depthwise.weight"
    when: {layer: separable}
    ops: &depthwise [permute: [-2, -1, ...], flatten: {axis: 0, second: depth_multiplier}, unsqueeze: 1]
  - source: "{l:any}.{v:pointwise_kernel|pointwise_kernel:0|vars.1}"
    target: "{l}.pointwise.weight"
    when: {layer: separable}
    ops: &convolution [permute: [-1, -2, ...]]
  - source: "{l:any}.{v:bias|bias:0|vars.2}"
    target: "{l}.pointwise.bias"
    when: {layer: separable}
  - source: "{l:any}.pointwise_{v:kernel|kernel:0}"
    ask: "pass --layer 'GLOB=separable' for the weights of a separable convolution"

  # Layers whose kind the file or --layer gives. A transposed convolution is rearranged like any other.
  - source: "{l:any}{v:.kernel|.kernel:0|.vars.0|_W|_W:0|_W_1:0}"
    target: "{l}.weight"
    when: {layer: linear, rank: 2}
    ops: [transpose]
  - source: "{l:any}{v:.embeddings|.embeddings:0|.vars.0|_W|_W:0|_W_1:0}"
    target: "{l}.weight"
    when: {layer: embedding, rank: 2}
  - source: "{l:any}{v:.kernel|.kernel:0|.vars.0|_W|_W:0|_W_1:0}"
    target: "{l}.weight"
    when: {layer: conv, rank: [3, 4, 5]}
    ops: *convolution
  - source: "{l:any}{v:_W|_W:0|_W_1:0}"
    target: "{l}.weight"
    when: {layer: theano_conv, rank: 4}
    ops: [flip: [2, 3]]
  - source: "{l:any}.{v:depthwise_kernel|depthwise_kernel:0|kernel|kernel:0|vars.0}"
    target: "{l}.weight"
    when: {layer: depthwise, rank: [3, 4]}
    ops: *depthwise
  - source: "{l:any}{v:.bias|.bias:0|.vars.1|_b|_b:0|_b_1:0}"
    target: "{l}.bias"
    when: {layer: [linear, conv, theano_conv, depthwise], rank: 1}
  - source: "{l:any}.vars.{n:0|1|2|3}"
    target: "{l}.{n:weight|bias|running_mean|running_var}"
    when: {layer: [batch_norm, norm]}
  - source: "{l:any}.vars.{n:0|1|2}"
    target: "{l}.{n:bias|running_mean|running_var}"
    when: {layer: batch_norm_without_scale}

  # Layers that the names and shapes of their weights give away. Keras 1's running_std is a variance.
  - source: "{l:any}{v:.gamma|.moving_mean|.moving_variance|_gamma|_running_mean|_running_std}{s:|:0}"
    target: "{l}.{v:weight|running_mean|running_var|weight|running_mean|running_var}"
    when: {rank: 1}
  - source: "{l:any}{v:.beta|_beta}{s:|:0}"
    target: "{l}.bias"
    when: {rank: 1}
    layer: norm
    reverse: {when: {layer: norm}}
  - source: "{l:any}.beta"
    target: "{l}.bias"
    when: {rank: 1}
    reverse: {when: {sibling: "{l}.weight", sibling_axis: 0}}
  - source: "{l:any}.{v:embeddings|embeddings:0}"
    target: "{l}.weight"
    when: {rank: 2}
    layer: embedding
    reverse: skip
  - source: "{l:any}.{v:depthwise_kernel|depthwise_kernel:0}"
    target: "{l}.weight"
    when: {rank: [3, 4]}
    ops: *depthwise
    layer: depthwise
    reverse: skip
  - source: "{l:any}.{v:kernel|kernel:0}"
    target: "{l}.weight"
    when: {rank: 2}
    ops: [transpose]
    layer: linear
    reverse: {when: {rank: 2, sibling: "{l}.bias", sibling_axis: 0}}
  - source: "{l:any}{v:.vars.0|_W|_W:0|_W_1:0}"
    target: "{l}.weight"
    when: {rank: 2, sibling: "{l}{v:.vars.1|_b|_b:0|_b_1:0}", sibling_axis: 1, without: "{l}.vars.2"}
    ops: [transpose]
    layer: linear
    reverse: skip
  - source: "{l:any}.{v:kernel|kernel:0}"
    target: "{l}.weight"
    when: {rank: [4, 5]}
    ops: *convolution
    layer: conv
    reverse: skip

  # Nothing else is guessed.
  - source: "{scope:any}/{rest:any}"
    ask: "these are the names of a TensorFlow checkpoint; draft a map for them with `tensorferry match`"
  - source: "{l:any}{v:_W|_W:0|_W_1:0}"
    ask: "Keras 1 does not say how this is laid out. Pass --layer 'GLOB=linear', embedding,
      conv (dim_ordering tf), theano_conv (th, trained with Theano) or other"
  - source: "{l:any}_{v:W|U}_{gate:i|c|f|o|z|r|h}{s:|:0}"
    ask: "Keras 1's recurrent layers have no equal in PyTorch; keep them with --layer 'GLOB=other'"
  - source: "{l:any}.{v:kernel|kernel:0|vars.0}"
    ask: &kind "which layer is it? Pass --layer 'GLOB=KIND' with linear, embedding, conv, depthwise, separable,
      norm, batch_norm, batch_norm_without_scale, lstm, gru, rnn or other"
  - source: "{l:any}{v:.bias|.bias:0|.vars.1|_b|_b:0|_b_1:0}"
    target: "{l}.bias"
    when: {rank: 1}
  - source: "{l:any}.vars.{n:int}"
    ask: *kind
  - target: "{l:any}.weight"
    when: {rank: [2, 3, 4, 5]}
    ask: *kind

  # Free parameters are the same on both sides.
  - source: "{name:any}"
    target: "{name}"
