"""Importing this registers every built-in component."""

from bioacoustic.models import run_encoder  # noqa: F401
from bioacoustic.pipeline import augmentations, callbacks, losses, muon, optimization  # noqa: F401
from bioacoustic.pipeline.classifiers import dense, linear, neighbours, svm  # noqa: F401
from bioacoustic.pipeline.encoders import (  # noqa: F401
    autoencoder,
    birdnet,
    cnn,
    frame_cnn,
    hugging_face,
    identity,
    onnx_file,
    parallel,
    perch,
    vit,
)
from bioacoustic.pipeline.frontends import above_floor, mel, mfcc, scalogram, waveform  # noqa: F401
from bioacoustic.pipeline.heads import band_lstm, frame_lstm, pooling, recurrent  # noqa: F401
