# Mel with PCEN, a pretrained ResNet and a recurrent head.
frontend:
  name: mel_pcen
encoder:
  name: timm
  model: resnet18
  stage: 2
head:
  name: lstm
  units: 64
  bidirectional: true
  attention: true
  project: 128
  shortcut: true
  dropout: 0.3
classifier:
  name: dense
  dropout: 0.4
train:
  epochs: 15
  learning_rate: 0.002
  schedule: cosine
  patience: 6
  loss: {name: cross_entropy, smoothing: 0.1}
