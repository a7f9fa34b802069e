# Yang et al., MDRR: MDR with each slice reduced by an autoencoder to 20 steps of 10.
extends: papers/rearrangement/mdr
frontend:
  max_frames: 2100
encoder:
  name: autoencoder
  hidden: [128]
  code: 200
  steps: 20
  weight_decay: 0.0007
