"""Google's Perch 2, from its ONNX conversion."""

from typing import Any, Literal

from torch import Tensor

from bioacoustic.config.validation import SettingError
from bioacoustic.errors import InputError, import_extra
from bioacoustic.pipeline.base import Context, Signal
from bioacoustic.pipeline.encoders.onnx_file import SAVED_NAME, OnnxEncoder
from bioacoustic.pipeline.encoders.pretrained import Slowdown
from bioacoustic.pipeline.presets import PERCH
from bioacoustic.registry import register

_SHAPES = {"embedding": (1536,), "spatial_embedding": (16, 4, 1536)}


@register("perch")
class Perch(OnnxEncoder):
    """Perch 2, frozen. `bioacoustic download perch` installs it.

    For each 5 s, `embedding` gives one step of 1,536 features, and `spatial_embedding` 16 steps of 4 × 1,536.
    `slow` plays the audio that many times slower; `auto` fits the data's band to the model's.
    """

    preset = PERCH

    def __init__(
        self,
        context: Context,
        output: Literal["embedding", "spatial_embedding"] = "embedding",
        slow: Slowdown = 1.0,
    ) -> None:
        super().__init__(context)
        path = context.saved / SAVED_NAME if context.saved else PERCH.file()
        samples = round(PERCH.window * PERCH.sample_rate)
        self.peak = PERCH.peak
        self.set_input(context, PERCH.sample_rate, slow, samples, samples, centred=PERCH.padding == "centre")
        try:
            self.open(path, output)
            self.find_shape(path)
            if self.shape != _SHAPES[output]:
                raise SettingError("", f"Its {output} has the shape {self.shape}, not {_SHAPES[output]}.")
        except SettingError as error:
            remedy = "" if context.saved else " Run: bioacoustic download perch"
            raise SettingError("name", f"{path} is not {PERCH.title}. {error.cause}{remedy}") from error

    @classmethod
    def check(cls, arguments: dict[str, Any], signal: Signal) -> None:
        import_extra("onnxruntime", "onnx")
        try:
            PERCH.file()
        except InputError as error:
            raise SettingError("name", str(error)) from error

    def embed(self, pieces: Tensor) -> Tensor:
        # As in perch-hoplite, the mean is taken after padding.
        return super().embed(pieces - pieces.mean(1, keepdim=True))
