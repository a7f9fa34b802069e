# Yang et al., MDR: MD on MFCCs rearranged into flattened slices.
extends: papers/rearrangement/md
frontend:
  name: mfcc_rearrange
  coefficients: 20
  slice_frames: 150
