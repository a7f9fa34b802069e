# Makropoulos et al.: ResNet-101 and an LSTM side by side on the spectrogram.
extends: papers/cetacean/resnet
encoder:
  name: parallel
  model: resnet101
  branches:
    resnet:
      encoder: {name: timm, size: [256, 256], stage: 4, trainable: last_conv, bands: 1}
      head: {name: pool, statistics: [mean]}
    lstm:
      encoder: {name: identity, steps: 256}
      head: {name: lstm, units: 256, standardize: false}
classifier:
  hidden: [256]
