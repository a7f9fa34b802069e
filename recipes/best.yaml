# Image networks and the installed animal models, weighed to suit the data: the most accurate, above all at a new site.
frontend:
  name: waveform
encoder:
  name: parallel
  balance: true
  branches:
    fine:
      # A linear frequency axis: mel would squeeze whistles and clicks into the top rows.
      frontend: &linear {name: log_mel, scale: linear, n_fft: 512, hop: 256}
      encoder: {name: timm, model: mobilenetv3_large_100, stage: 2, bands: 8}
      head: pool
    coarse:
      frontend: *linear
      encoder: {name: timm, model: mobilenetv3_large_100, stage: 3, bands: 8}
      head: pool
    foreground:
      frontend: {name: log_mel, foreground: true, n_fft: 1024, hop: 512}
      encoder: {name: timm, model: resnet18, stage: 2, bands: 4}
      head: pool
    dino:
      frontend: {name: log_mel, scale: linear, bands: 112, n_fft: 1024, hop: 512}
      encoder: {name: vit, model: vit_small_patch14_dinov2, layer: 6}
      head: pool
    birdnet:
      optional: true
      encoder: {name: birdnet, output: [2, 3, embedding], slow: ultrasound}
      head: &mean {name: pool, statistics: [mean]}
    perch:
      optional: true
      encoder: {name: perch, slow: ultrasound}
      head: *mean
head:
  name: pool
  statistics: [mean]
classifier:
  name: ridge
  # The first of each suits new sites. The second is taken only where it is clearly better.
  alpha: [1, 0.03]
  equalize: [true, false]
  standardize: false
  # The four image views together weigh 1. The first mix is kept unless another is clearly better.
  mixes:
    - {birdnet_2: 0.083, birdnet_3: 0.083, birdnet_embedding: 0.167, perch: 0.167}
    - {birdnet_2: 0, birdnet_3: 0, birdnet_embedding: 0, perch: 0}
    - {birdnet_2: 0.5, birdnet_3: 0.5, birdnet_embedding: 0, perch: 0}
    - {birdnet_2: 0, birdnet_3: 0, birdnet_embedding: 3, perch: 3}
    - {birdnet_2: 0, birdnet_3: 0, birdnet_embedding: 100, perch: 100}
split:
  inner_folds: 5
train:
  balance: groups
