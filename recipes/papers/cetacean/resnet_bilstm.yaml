# Makropoulos et al.: ResNet-101 and a two-way LSTM.
extends: papers/cetacean/resnet_lstm
head:
  bidirectional: true
