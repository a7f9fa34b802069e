import tracemalloc

import numpy as np
from PIL import Image

from bioacoustic.reporting import drawing, figures
from bioacoustic.reporting.sounds import Picture


def test_the_sheet_of_classes_keeps_every_pixel_and_takes_little_memory(tmp_path):
    pictures = {f"c{n}": Picture(Image.new("RGB", (400, 180), (255, n, 0)), "1 s") for n in range(24)}
    with drawing.style():
        figure = figures.class_sounds(pictures)
        tracemalloc.start()
        drawing.save(figure, tmp_path / "classes.png")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    sheet = np.asarray(Image.open(tmp_path / "classes.png"))
    areas = np.bincount(sheet[(sheet[..., 0] == 255) & (sheet[..., 2] == 0), 1])
    np.testing.assert_allclose(areas, [400 * 180] * 24, rtol=0.01)
    assert peak < 5 * sheet.nbytes
