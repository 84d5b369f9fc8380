"""Contact sheets of mouth crops, for checking the tracker by eye."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from speechread.features.video.crops import MouthCrops
from speechread.io.files import write_atomically

TILES_PER_STRIP = 12
MAX_STRIPS = 40
TILE_WIDTH = 64
CAPTION_HEIGHT = 16


def render_crop_strip(name: str, crops: MouthCrops) -> np.ndarray:
    """Return BGR uint8 [height, width, 3]: `name` above evenly spaced `crops`, outlined in red if without a mouth."""
    frame_count, crop_height, crop_width = crops.images.shape
    tile_height = max(round(TILE_WIDTH * crop_height / crop_width), 1)
    strip = np.full((CAPTION_HEIGHT + tile_height, TILES_PER_STRIP * TILE_WIDTH, 3), 255, np.uint8)
    frame_indexes = np.linspace(0, frame_count - 1, min(frame_count, TILES_PER_STRIP)).round().astype(int)
    for column, index in enumerate(frame_indexes):
        tile = strip[CAPTION_HEIGHT:, column * TILE_WIDTH : (column + 1) * TILE_WIDTH]
        tile[:] = cv2.resize(crops.images[index], (TILE_WIDTH, tile_height), interpolation=cv2.INTER_AREA)[..., None]
        if not crops.confidence[index]:
            tile[:2] = tile[-2:] = tile[:, :2] = tile[:, -2:] = (0, 0, 255)
    caption = f"{name[-70:]}   confidence {crops.confidence.mean():.2f}".encode("ascii", "replace").decode()
    cv2.putText(strip, caption, (2, 12), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (0, 0, 0), 1, cv2.LINE_AA)
    return strip


def write_contact_sheet(path: Path, strips: Sequence[np.ndarray]) -> None:
    """Write `strips` one below another: as PNG if `path` ends in .png, else as JPEG."""
    image = np.vstack(strips) if strips else np.full((CAPTION_HEIGHT, TILE_WIDTH, 3), 255, np.uint8)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(".png" if path.suffix.lower() == ".png" else ".jpg", image)[1].data)
