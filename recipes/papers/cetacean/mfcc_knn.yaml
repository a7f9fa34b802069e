# Makropoulos et al.: the same 24 MFCC numbers and five nearest neighbours.
extends: papers/cetacean/mfcc_svm
classifier:
  name: knn
  k: 5
