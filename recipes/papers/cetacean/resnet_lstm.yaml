# Makropoulos et al.: ResNet-101, read as 16 steps of 8192 by an LSTM.
extends: papers/cetacean/resnet
encoder:
  bands: null
  steps_per_column: 2
head:
  name: lstm
  units: 256
  standardize: false
classifier:
  hidden: [256]
