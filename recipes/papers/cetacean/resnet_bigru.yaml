# Makropoulos et al.: ResNet-101 and a two-way GRU.
extends: papers/cetacean/resnet_gru
head:
  bidirectional: true
