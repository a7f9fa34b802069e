# Mel with PCEN, a pretrained ResNet and a recurrent head.
frontend:
  name: mel_pcen
  bias: 0.0001
encoder:
  name: timm
  model: resnet18
  first_stage: 1
  stage: 2
  bands: 8
head:
  name: band_lstm
  units: 32
  bands: 8
# The head is trained by gradient with a linear layer, which this then replaces.
classifier:
  name: ridge
  # The first of each suits new sites. The second is taken only where it is clearly better.
  alpha: [0.8, 0.05]
  equalize: [true, false]
  standardize: together
train:
  epochs: 8
  learning_rate: 0.004
  learning_rates: {classifier: 0.0005}
  schedule: cosine
  patience: null
  balance: groups
  loss: {name: cross_entropy, smoothing: 0.1}
