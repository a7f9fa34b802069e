# Makropoulos et al.: the plain LSTM baseline on the spectrogram.
extends: papers/cetacean/resnet_lstm
encoder:
  name: identity
  steps: 256
