version: 1
description: "ERNIE's saved_weights.pdparams of 2020, under the names of transformers' ErnieModel"

rules:
  - source: "{table:word|pos|sent}_emb.weight"
    target: "ernie.embeddings.{table:word|position|token_type}_embeddings.weight"
  - source: "ln.{v:weight|bias}"
    target: "ernie.embeddings.LayerNorm.{v}"

  - source: "encoder_stack.block.{n:int}.attn.{fc:q|k|v|o}.weight"
    target: "ernie.encoder.layer.{n}.attention.{fc:self.query|self.key|self.value|output.dense}.weight"
    ops: [transpose]
  - source: "encoder_stack.block.{n:int}.attn.{fc:q|k|v|o}.bias"
    target: "ernie.encoder.layer.{n}.attention.{fc:self.query|self.key|self.value|output.dense}.bias"
  - source: "encoder_stack.block.{n:int}.ffn.{fc:i|o}.weight"
    target: "ernie.encoder.layer.{n}.{fc:intermediate|output}.dense.weight"
    ops: [transpose]
  - source: "encoder_stack.block.{n:int}.ffn.{fc:i|o}.bias"
    target: "ernie.encoder.layer.{n}.{fc:intermediate|output}.dense.bias"
  - source: "encoder_stack.block.{n:int}.{after:ln1|ln2}.{v:weight|bias}"
    target: "ernie.encoder.layer.{n}.{after:attention.output|output}.LayerNorm.{v}"

  # The pooler and the heads.
  - source: "{fc:pooler|mlm|pooler_heads.0.nsp|classifier}.weight"
    target: "{fc:ernie.pooler.dense|cls.predictions.transform.dense|cls.seq_relationship|classifier}.weight"
    ops: [transpose]
    optional: true
  - source: "{fc:pooler|mlm|pooler_heads.0.nsp|classifier}.bias"
    target: "{fc:ernie.pooler.dense|cls.predictions.transform.dense|cls.seq_relationship|classifier}.bias"
    optional: true
  - source: "mlm_ln.{v:weight|bias}"
    target: "cls.predictions.transform.LayerNorm.{v}"
    optional: true
  - source: "mlm_bias"
    target: "cls.predictions.bias"
    optional: true
