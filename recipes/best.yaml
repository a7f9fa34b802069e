# Four frozen views of each window, joined: the most accurate, above all on recordings from a new site.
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
head:
  name: pool
  statistics: [mean]
classifier:
  name: ridge
  # The first of each suits new sites. The second is taken only where it is clearly better.
  alpha: [1, 0.03]
  equalize: [true, false]
  standardize: false
split:
  inner_folds: 5
train:
  balance: groups
