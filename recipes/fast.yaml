# A frozen ResNet, pooling and a linear classifier: the quickest way to a good model.
frontend:
  name: log_mel
encoder:
  name: timm
  model: resnet18
  stage: 2
head:
  name: pool
classifier:
  name: ridge
  alpha: [0.1, 0.5]
