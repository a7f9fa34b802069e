# Makropoulos et al.: ResNet-101 and a GRU.
extends: papers/cetacean/resnet_lstm
head:
  name: gru
  units: 256
  standardize: false
