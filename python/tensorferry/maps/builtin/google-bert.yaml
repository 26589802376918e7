version: 2
description: "Google's BERT checkpoints (bert_model.ckpt), under the names of transformers' Bert models"

rules:
  - source: "{variable:any}/{slot:adam_m|adam_v|Adam|Adam_1|AdamWeightDecayOptimizer|AdamWeightDecayOptimizer_1}"
    drop: "the optimizer's state"
    optional: true
  - source: "{counter:global_step|beta1_power|beta2_power|loss_scale|good_steps|bad_steps}"
    drop: "the optimizer's state"
    optional: true

  - source: "bert/embeddings/{table:word|position|token_type}_embeddings"
    target: "bert.embeddings.{table}_embeddings.weight"
  - source: "bert/embeddings/LayerNorm/{v:gamma|beta}"
    target: "bert.embeddings.LayerNorm.{v:weight|bias}"

  - source: "bert/encoder/layer_{n:int}/attention/self/{m:query|key|value}/kernel"
    target: "bert.encoder.layer.{n}.attention.self.{m}.weight"
    ops: [transpose]
  - source: "bert/encoder/layer_{n:int}/attention/self/{m:query|key|value}/bias"
    target: "bert.encoder.layer.{n}.attention.self.{m}.bias"
  - source: "bert/encoder/layer_{n:int}/{m:attention/output|intermediate|output}/dense/kernel"
    target: "bert.encoder.layer.{n}.{m:attention.output|intermediate|output}.dense.weight"
    ops: [transpose]
  - source: "bert/encoder/layer_{n:int}/{m:attention/output|intermediate|output}/dense/bias"
    target: "bert.encoder.layer.{n}.{m:attention.output|intermediate|output}.dense.bias"
  - source: "bert/encoder/layer_{n:int}/{m:attention/output|output}/LayerNorm/{v:gamma|beta}"
    target: "bert.encoder.layer.{n}.{m:attention.output|output}.LayerNorm.{v:weight|bias}"

  - source: bert/pooler/dense/kernel
    target: bert.pooler.dense.weight
    ops: [transpose]
  - source: bert/pooler/dense/bias
    target: bert.pooler.dense.bias

  # The heads of pretraining. The decoder is the word embedding, and is not stored again.
  - source: cls/predictions/transform/dense/kernel
    target: cls.predictions.transform.dense.weight
    ops: [transpose]
    optional: true
  - source: "cls/predictions/transform/{v:dense/bias|LayerNorm/gamma|LayerNorm/beta}"
    target: "cls.predictions.transform.{v:dense.bias|LayerNorm.weight|LayerNorm.bias}"
    optional: true
  - source: cls/predictions/output_bias
    target: cls.predictions.bias
    optional: true
  - target: cls.predictions.decoder.bias
    tie: cls.predictions.bias
    optional: true
  - target: cls.predictions.decoder.weight
    tie: bert.embeddings.word_embeddings.weight
    when: {sibling: cls.predictions.bias}
    optional: true

  # These heads, for the next sentence, SQuAD and classification, already have PyTorch's layout.
  - source: "{head:cls/seq_relationship/|cls/squad/|}output_{v:weights|bias}"
    target: "{head:cls.seq_relationship|qa_outputs|classifier}.{v:weight|bias}"
    optional: true
