# A frozen MobileNet, pooling and a linear classifier: the quickest way to a good model.
frontend:
  name: log_mel
encoder:
  name: timm
  model: mobilenetv3_large_100
  stage: 3
  bands: 8
head:
  name: pool
classifier:
  name: ridge
  alpha: [1, 0.1]
train:
  balance: groups
