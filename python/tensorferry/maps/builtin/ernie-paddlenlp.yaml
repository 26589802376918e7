version: 1
description: "PaddleNLP's ERNIE 1.0 to 3.0 under the names of transformers' ErnieModel; the prefix is kept"

rules:
  - source: "{p:prefix}embeddings.{table:word|position|token_type}_embeddings.weight"
    target: "{p}embeddings.{table}_embeddings.weight"
  - source: "{p:prefix}embeddings.task_type_embeddings.weight"
    target: "{p}embeddings.task_type_embeddings.weight"
    optional: true
  - source: "{p:prefix}embeddings.layer_norm.{v:weight|bias}"
    target: "{p}embeddings.LayerNorm.{v}"

  - source: "{p:prefix}encoder.layers.{n:int}.self_attn.{fc:q|k|v|out}_proj.weight"
    target: "{p}encoder.layer.{n}.attention.{fc:self.query|self.key|self.value|output.dense}.weight"
    ops: [transpose]
  - source: "{p:prefix}encoder.layers.{n:int}.self_attn.{fc:q|k|v|out}_proj.bias"
    target: "{p}encoder.layer.{n}.attention.{fc:self.query|self.key|self.value|output.dense}.bias"
  - source: "{p:prefix}encoder.layers.{n:int}.{fc:linear1|linear2}.weight"
    target: "{p}encoder.layer.{n}.{fc:intermediate|output}.dense.weight"
    ops: [transpose]
  - source: "{p:prefix}encoder.layers.{n:int}.{fc:linear1|linear2}.bias"
    target: "{p}encoder.layer.{n}.{fc:intermediate|output}.dense.bias"
  - source: "{p:prefix}encoder.layers.{n:int}.{after:norm1|norm2}.{v:weight|bias}"
    target: "{p}encoder.layer.{n}.{after:attention.output|output}.LayerNorm.{v}"

  - source: "{p:prefix}pooler.dense.weight"
    target: "{p}pooler.dense.weight"
    ops: [transpose]
    optional: true
  - source: "{p:prefix}pooler.dense.bias"
    target: "{p}pooler.dense.bias"
    optional: true

  # The heads. linear_start and linear_end are UIE's.
  - source: "{fc:cls.predictions.transform|cls.seq_relationship|classifier|linear_start|linear_end}.weight"
    target: "{fc:cls.predictions.transform.dense|cls.seq_relationship|classifier|linear_start|linear_end}.weight"
    ops: [transpose]
    optional: true
  - source: "{fc:cls.predictions.transform|cls.seq_relationship|classifier|linear_start|linear_end}.bias"
    target: "{fc:cls.predictions.transform.dense|cls.seq_relationship|classifier|linear_start|linear_end}.bias"
    optional: true
  - source: "cls.predictions.layer_norm.{v:weight|bias}"
    target: "cls.predictions.transform.LayerNorm.{v}"
    optional: true
  - source: "cls.predictions.decoder_bias"
    target: "cls.predictions.bias"
    optional: true

  # The output matrix is already [vocabulary, hidden]. Older releases spell it with an underscore.
  - source: "cls.predictions.decoder_weight"
    target: "cls.predictions.decoder.weight"
    layer: legacy_decoder
    reverse: {when: {layer: legacy_decoder}}
    optional: true
  - source: "cls.predictions.decoder.weight"
    target: "cls.predictions.decoder.weight"
    optional: true
  - source: "cls.predictions.decoder.bias"
    tie: "cls.predictions.decoder_bias"
    when: {sibling: "cls.predictions.decoder.weight"}
    optional: true

  # An output matrix of its own needs the bias under its name too.
  - target: "cls.predictions.decoder.bias"
    tie: "cls.predictions.bias"
    when: {sibling: "cls.predictions.decoder.weight"}
    optional: true

  - target: "{p:prefix}embeddings.{buffer:position_ids|token_type_ids}"
    drop: "a constant that the model makes for itself"
    optional: true
  - source: "{p:prefix}{projection:embeddings_project|embedding_hidden_mapping_in}.{v}"
    ask: "this model's embeddings are narrower than its layers, and transformers' BERT has no such projection"
