import librosa
import numpy as np
import pytest
import torch
from scipy import signal

from bioacoustic import Context, InputError, registry
from bioacoustic.pipeline.frontends.signal import Conditioner
from bioacoustic.pipeline.padding import full, pad

RATE = 22_050
CONTEXT = Context(RATE, 4 * RATE, 0, RATE / 2, classes=2)


@pytest.fixture(scope="module")
def wave():
    times = np.arange(CONTEXT.window) / RATE
    noise = np.random.default_rng(0).standard_normal(len(times))
    return (0.1 * signal.chirp(times, 100, 4, 9000) * (times % 1 < 0.5) + 0.01 * noise).astype(np.float32)


def run(wave, name, **arguments):
    frontend = registry.create("frontend", {"name": name, **arguments}, CONTEXT)
    return frontend.step(full(torch.tensor(wave)[None])).values[0].numpy()


def standard(wave):
    return (wave - wave.mean()) / wave.std()


def librosa_power(wave, n_fft, hop, bands, htk):
    power = librosa.feature.melspectrogram(
        y=standard(wave), sr=RATE, n_fft=n_fft, hop_length=hop, n_mels=bands, htk=htk, norm=1
    )
    return power / np.square(signal.get_window("hann", n_fft)).sum()


@pytest.mark.parametrize("scale", ["htk", "slaney"])
def test_log_mel_agrees_with_librosa(wave, scale):
    expected = librosa.power_to_db(librosa_power(wave, 1024, 256, 64, scale == "htk"), ref=np.max)
    np.testing.assert_allclose(
        run(wave, "log_mel", n_fft=1024, hop=256, bands=64, scale=scale), expected, atol=0.01
    )


@pytest.mark.parametrize(("cutoff", "order"), [(1000, 4), (30, 2), (5000, 8)])
def test_the_high_pass_agrees_with_scipy(wave, cutoff, order):
    expected = signal.sosfilt(signal.butter(order, cutoff, "highpass", fs=RATE, output="sos"), standard(wave))
    filtered = Conditioner(CONTEXT, cutoff, order)(*full(torch.tensor(wave)[None]))[0]
    np.testing.assert_allclose(filtered, standard(expected), atol=1e-3)


@pytest.mark.parametrize(("gain", "bias", "power"), [(0.98, 2.0, 0.5), (0.5, 0.01, 0.125)])
def test_mel_pcen_agrees_with_scipy_and_librosa(wave, gain, bias, power):
    filtered = signal.sosfilt(signal.butter(4, 500, "highpass", fs=RATE, output="sos"), standard(wave))
    mel = librosa_power(filtered, 1024, 128, 64, htk=True)  # Long enough for the smoother to change blocks.
    start = (1 - 1 / 20) * mel.mean(axis=1, keepdims=True)
    expected = librosa.pcen(mel, b=1 / 20, gain=gain, bias=bias, power=power, zi=start)
    settings = {"gain": gain, "bias": bias, "power": power, "smoothing_frames": 20, "highpass_hz": 500}
    np.testing.assert_allclose(
        run(wave, "mel_pcen", n_fft=1024, hop=128, bands=64, **settings), expected, atol=2e-3
    )


def test_the_foreground_is_what_rises_above_each_bands_median(wave):
    level = run(
        wave[:50_000], "log_mel", hop=500
    )  # An odd number of frames, so that the median is one of them.
    expected = np.maximum(level - np.median(level, axis=1, keepdims=True), 0)
    np.testing.assert_allclose(run(wave[:50_000], "log_mel", hop=500, foreground=True), expected, atol=1e-4)


def test_mfccs_and_deltas_agree_with_librosa(wave):
    cepstra = librosa.feature.mfcc(
        S=librosa.power_to_db(librosa_power(wave, 2048, 512, 128, False)), n_mfcc=13
    )[1:]
    expected = np.concatenate([cepstra, librosa.feature.delta(cepstra, mode="nearest")])
    np.testing.assert_allclose(
        run(wave, "mfcc", coefficients=13, drop_zeroth=True, deltas=True), expected, atol=0.02
    )


def test_the_scalogram_agrees_with_a_direct_wavelet_transform(wave):
    centres = np.geomspace(RATE / 1024, RATE / 2, 18)[1:-1]
    levels = run(wave, "scalogram", bands=16, hop=1024, cycles=8)
    for band in (6, 11, 14):
        width = 8 * RATE / (2 * np.pi * centres[band])
        times = np.arange(-int(5 * width), int(5 * width) + 1)
        wavelet = np.exp(2j * np.pi * centres[band] * times / RATE - (times / width) ** 2 / 2)
        power = np.abs(signal.fftconvolve(standard(wave), wavelet / np.linalg.norm(wavelet), "same")) ** 2
        expected = 10 * np.log10(power[: 86 * 1024].reshape(86, -1).mean(axis=1))
        assert np.abs(levels[band, :86] - expected).mean() < 0.5


@pytest.mark.parametrize("name", ["log_mel", "mel_pcen", "mfcc", "scalogram"])
@pytest.mark.parametrize(("gain", "offset"), [(1e-5, 0), (3e4, 0), (0.05, 0.5)])
def test_loudness_and_dc_offset_change_nothing(wave, name, gain, offset):
    wave = wave[:RATE]
    np.testing.assert_allclose(
        run(wave * np.float32(gain) + np.float32(offset), name), run(wave, name), atol=0.05
    )


@pytest.mark.parametrize("name", ["log_mel", "mel_pcen", "mfcc", "mfcc_rearrange", "scalogram", "waveform"])
@pytest.mark.parametrize("samples", [[0.3], [0.0] * 5000])
def test_one_sample_and_silence_give_finite_features(name, samples):
    assert np.isfinite(run(np.array(samples, np.float32), name)).all()


def rearranged(frames, **arguments):
    frontend = registry.create("frontend", {"name": "mfcc_rearrange", **arguments}, CONTEXT)
    cepstra = torch.arange(1.0, 20 * frames + 1).reshape(20, frames)
    values, lengths = frontend.rearrange(*pad([cepstra, torch.ones(20, 170)]))
    return cepstra, values[0, :, : lengths[0]]


def test_the_papers_example_of_rearrangement():
    cepstra, slices = rearranged(180)
    assert slices.shape == (3000, 2)
    assert torch.equal(slices[:, 0], cepstra[:, :150].flatten())
    assert torch.equal(slices[:, 1], torch.cat([cepstra[:, 150:], torch.zeros(20, 120)], 1).flatten())


def test_rearrangement_pads_left_caps_and_joins():
    cepstra, slices = rearranged(40, padding="left", cap=2100)
    assert torch.equal(slices[:, 0], torch.cat([torch.zeros(20, 110), cepstra], 1).flatten()[:2100])
    assert torch.equal(rearranged(180, axis="features")[1][:, 0], rearranged(180)[1].T.flatten())


def test_rearrangement_repeats_a_short_window_and_cuts_a_long_one():
    cepstra, slices = rearranged(40, padding="repeat")
    assert torch.equal(slices, cepstra.repeat(1, 4)[:, :150].reshape(3000, 1))
    cepstra, slices = rearranged(500, max_frames=160)
    assert slices.shape == (3000, 2)
    assert torch.equal(slices[:, 1], torch.cat([cepstra[:, 150:160], torch.zeros(20, 140)], 1).flatten())
    assert rearranged(500, max_frames=150, axis="features")[1].shape == (3000, 1)


@pytest.mark.parametrize("arguments", [{"hop": 1}, {"hop": 8, "n_fft": 65536}, {"highpass_hz": RATE}])
def test_settings_that_the_audio_cannot_meet_are_refused(arguments):
    with pytest.raises(InputError, match=list(arguments)[-1]):
        registry.create("frontend", {"name": "log_mel", **arguments}, CONTEXT)
