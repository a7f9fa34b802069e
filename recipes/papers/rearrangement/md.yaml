# Yang et al., MD: 20 MFCCs, a two-way LSTM with attention, and a dense layer.
data:
  window: 30  # The paper reads each clip as one sequence.
split:
  validation: 0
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
  hidden: [512]
  dropout: 0.5
train:
  epochs: 60
  patience: null
  batch_size: 32
  learning_rate: 0.005
  loss: {name: cross_entropy, smoothing: 0.3}
  schedule: plateau
  balance: none
