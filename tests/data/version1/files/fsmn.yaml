model: FsmnKWS
encoder: FSMN
encoder_conf:
  input_dim: 2
  input_affine_dim: 3
  fsmn_layers: 1
  linear_dim: 4
  proj_dim: 2
  lorder: 3
  rorder: 0
  output_affine_dim: 3
  output_dim: 2
  lstride: 1
  rstride: 1
ctc_conf:
  extra_linear: false
