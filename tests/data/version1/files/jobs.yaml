version: 1
defaults: {dtype: bfloat16}
jobs:
  - {source: "nnet[12].pt", target: "batch/{stem}.safetensors"}
  - {command: pdnn, source: pdnn.param, target: batch/pdnn.nnet, activation: sigmoid}
