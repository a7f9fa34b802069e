# A Weights & Biases sweep. See wandb.md.
project: bioacoustic
method: bayes
run_cap: 20
metric:
  name: score
  goal: maximize
parameters:
  train.learning_rate:
    distribution: log_uniform_values
    min: 0.0001
    max: 0.01
  head.units:
    values: [16, 32, 64]
  frontend.scale:
    values: [htk, linear]
command:
  - bioacoustic
  - fit
  - crnn
  # - data.path=clips.csv  # Without this, the synthetic demo is used.
  - wandb.project=bioacoustic
  - train.final_model=false
  - ${args_no_hyphens}
