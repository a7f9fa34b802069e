# Says which classes each window of a long recording holds. For pretrained embeddings, and labels with no exact times.
data:
  task: detect
frontend:
  # Each band is divided by its mean over the window, which takes out most hum and shipping noise.
  name: mel_pcen
  bands: 64
  gain: 0.8
  smoothing_frames: 1000
  bias: 2.0
  power: 0.5
encoder:
  name: timm
  model: resnet18
  stage: 2
  size: [64, 32]  # A window holds about one call, so a small image is enough, and quick.
head:
  name: pool
classifier:
  name: ridge
  alpha: [1.0, 4.0]
train:
  hard_negative_rounds: 2
