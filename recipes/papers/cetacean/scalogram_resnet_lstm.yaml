# Makropoulos et al.: ResNet-101 and an LSTM on a wavelet scalogram.
extends: papers/cetacean/resnet_lstm
frontend:
  name: scalogram
  highpass_hz: 1000
  hop: 256
