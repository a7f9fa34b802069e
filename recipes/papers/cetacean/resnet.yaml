# Makropoulos et al.: ResNet-101 alone, frozen but for its last convolution.
data:
  window: 30  # The paper makes one image of each clip.
split:
  validation: 0  # The paper trains on all of the training folds.
frontend:
  name: mel_pcen
  highpass_hz: 1000
  n_fft: 512
  hop: 256
  bands: 64
  scale: slaney
  gain: 0.98  # The paper gives no PCEN settings; these are librosa's, at this hop and 44.1 kHz.
  bias: 2.0
  power: 0.5
  smoothing_frames: 69
encoder:
  name: timm
  model: resnet101
  size: [256, 256]
  stage: 4
  trainable: last_conv
  bands: 1
head:
  name: pool
  statistics: [mean]
classifier:
  name: dense
  dropout: 0.4
train:
  epochs: 150
  patience: null
  batch_size: 64
  learning_rate: 0.001
  balance: none
