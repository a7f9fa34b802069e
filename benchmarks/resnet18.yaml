# A whole ResNet-18 on 128×300 mel windows of 3 s: the network that OpenSoundscape is given.
data: {window: 3}
frontend: {name: log_mel, bands: 128, n_fft: 1024, hop: 442}
encoder: {name: timm, model: resnet18, stage: 4, bands: 1}
head: {name: pool, statistics: [mean]}
classifier: ridge
