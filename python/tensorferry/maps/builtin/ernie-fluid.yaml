version: 1
description: "ERNIE 1.0 and 2.0 as a params/ folder, under the names of transformers' ErnieModel"

rules:
  - source: "{table:word|pos|sent}_embedding"
    target: "ernie.embeddings.{table:word|position|token_type}_embeddings.weight"
  - source: "task_embedding"
    target: "ernie.embeddings.task_type_embeddings.weight"
    optional: true
  - source: "pre_encoder_layer_norm_{v:scale|bias}"
    target: "ernie.embeddings.LayerNorm.{v:weight|bias}"

  - source: "encoder_layer_{n:int}_multi_head_att_{fc:query|key|value|output}_fc.w_0"
    target: "ernie.encoder.layer.{n}.attention.{fc:self.query|self.key|self.value|output.dense}.weight"
    ops: [transpose]
  - source: "encoder_layer_{n:int}_multi_head_att_{fc:query|key|value|output}_fc.b_0"
    target: "ernie.encoder.layer.{n}.attention.{fc:self.query|self.key|self.value|output.dense}.bias"
  - source: "encoder_layer_{n:int}_ffn_fc_{fc:0|1}.w_0"
    target: "ernie.encoder.layer.{n}.{fc:intermediate|output}.dense.weight"
    ops: [transpose]
  - source: "encoder_layer_{n:int}_ffn_fc_{fc:0|1}.b_0"
    target: "ernie.encoder.layer.{n}.{fc:intermediate|output}.dense.bias"
  - source: "encoder_layer_{n:int}_post_{after:att|ffn}_layer_norm_{v:scale|bias}"
    target: "ernie.encoder.layer.{n}.{after:attention.output|output}.LayerNorm.{v:weight|bias}"

  # The pooler and the heads.
  - source: "{fc:pooled_fc|mask_lm_trans_fc|mask_lm_out_fc|next_sent_fc}.w_0"
    target: "{fc:ernie.pooler.dense|cls.predictions.transform.dense|cls.predictions.decoder|cls.seq_relationship}.weight"
    ops: [transpose]
    optional: true
  - source: "{fc:pooled_fc|mask_lm_trans_fc|mask_lm_out_fc|next_sent_fc}.b_0"
    target: "{fc:ernie.pooler.dense|cls.predictions.transform.dense|cls.predictions|cls.seq_relationship}.bias"
    optional: true
  - source: "mask_lm_trans_layer_norm_{v:scale|bias}"
    target: "cls.predictions.transform.LayerNorm.{v:weight|bias}"
    optional: true
  - source: "cls_seq_label_out_w"
    target: "classifier.weight"
    ops: [transpose]
    layer: token_classifier
    reverse: {when: {layer: token_classifier}}
    optional: true
  - source: "cls_seq_label_out_b"
    target: "classifier.bias"
    layer: token_classifier
    reverse: {when: {layer: token_classifier}}
    optional: true
  - source: "{head:cls|cls_mrc}_out_w"
    target: "{head:classifier|qa_outputs}.weight"
    ops: [transpose]
    optional: true
  - source: "{head:cls|cls_mrc}_out_b"
    target: "{head:classifier|qa_outputs}.bias"
    optional: true
  # The task's name is lost, so these come back as cls_out_w and cls_out_b.
  - source: "{task:any}_cls_out_w"
    target: "classifier.weight"
    ops: [transpose]
    reverse: skip
    optional: true
  - source: "{task:any}_cls_out_b"
    target: "classifier.bias"
    reverse: skip
    optional: true

  # An output matrix of its own needs the bias under its name too.
  - target: "cls.predictions.decoder.bias"
    tie: "cls.predictions.bias"
    when: {sibling: "cls.predictions.decoder.weight"}
    optional: true

  - source: "emb_hidden_mapping{rest:any}"
    ask: "this model's embeddings are narrower than its layers, and transformers' BERT has no such projection"

  - source: "{parameter:any}_{state:moment1|moment2|beta1_pow_acc|beta2_pow_acc|velocity}_{n:int}"
    drop: "training state"
    optional: true
  - source: "{parameter:any}.master"
    drop: "training state"
    optional: true
  - source: "{state:learning_rate|scheduled_learning_rate|loss_scaling|num_good_steps|num_bad_steps}{rest:any}"
    drop: "training state"
    optional: true
  - source: "@{counter:any}@"
    drop: "training state"
    optional: true
