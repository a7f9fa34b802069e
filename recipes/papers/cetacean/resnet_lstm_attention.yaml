# Makropoulos et al.: ResNet-101 and an LSTM with attention.
extends: papers/cetacean/resnet_lstm
head:
  attention: true
