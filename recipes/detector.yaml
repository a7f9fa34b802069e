# Finds each annotated call in long recordings, with its start, end and band: a small CRNN that keeps time.
data:
  task: calls
  max_background: 2000  # Windows of about 25 calls' length.
split:
  validation: 0  # Calls are few, and the schedule needs no early stopping.
frontend:
  name: above_floor
encoder:
  name: frame_cnn
head:
  name: frame_lstm
classifier:
  name: dense
  dropout: 0.1
augment:
  - {name: stretch, factor: 2.0, p: 1.0}
  - {name: pitch, share: 0.15, p: 0.7}
  - {name: mixup, share: 0.5, p: 0.5}
  - {name: contrast, factor: 1.3, p: 1.0}
  - {name: eq, db: 6.0, p: 1.0}
train:
  epochs: 32
  patience: null
  batch_size: 16
  optimizer: muon
  learning_rate: 0.003
  weight_decay: 0.05
  schedule: cosine
  warmup_epochs: 1.5
  gradient_clip_val: 2.0
  precision: 32
