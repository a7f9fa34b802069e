# Yang et al., MDRR: MDR with each slice reduced by an autoencoder to 20 steps of 10.
extends: papers/rearrangement/mdr
frontend:
  cap: 2100
encoder:
  name: autoencoder
  hidden: [128]
  code: 200
  steps: 20
