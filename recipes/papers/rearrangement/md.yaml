# Yang et al., MD: 20 MFCCs, a two-way LSTM with attention, and a dense layer.
data:
  window: 1.74  # 150 frames at 44.1 kHz: one slice of MDR. Longer clips pool their windows.
frontend:
  name: mfcc
  coefficients: 20
encoder:
  name: identity
head:
  name: lstm
  units: 64
  bidirectional: true
  attention: true
classifier:
  name: dense
  hidden: [128]
  dropout: 0.2
train:
  epochs: 40
  patience: 10
  batch_size: 64
  learning_rate: 0.01
  loss: {name: cross_entropy, smoothing: 0.1}
  schedule: plateau
  balance: none
