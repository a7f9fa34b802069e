# Makropoulos et al.: 12 MFCCs and their deltas, averaged over the clip, and an RBF SVM.
data:
  window: 30  # One vector for each clip.
frontend:
  name: mfcc
  coefficients: 13
  drop_zeroth: true
  deltas: true
  highpass_hz: 1000
encoder:
  name: identity
head:
  name: pool
  statistics: [mean]
classifier:
  name: svm
  c: 10
train:
  balance: none
