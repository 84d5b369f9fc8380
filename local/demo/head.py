"""A three-dimensional head, built of horizontal slices.

The camera is orthographic and only turns about the vertical, so each image row shows one slice, and speech redraws
only the rows below the nose. Sizes are millimetres: x across the face, y down from the eyes, z forward from the ears.
"""

import cv2
import numba
import numpy as np
from scipy.interpolate import PchipInterpolator

from demo.speakers import Face

# y, half-width, z of the front, z of the back
SKULL = [
    (-112, 0, -10, -10), (-106, 26, 25, -45), (-92, 49, 58, -74), (-70, 65, 79, -92), (-45, 72, 89, -99),
    (-18, 73, 94, -98), (0, 72, 89, -93), (20, 71, 91, -82), (45, 67, 94, -50), (68, 62, 95, -20), (88, 53, 90, 0),
    (104, 38, 92, 25), (114, 22, 86, 50), (119, 0, 70, 70),
]  # fmt: skip
NECK = [(10, 50, 20, -78), (70, 50, 32, -66), (125, 50, 36, -70), (150, 62, 32, -82), (180, 165, 50, -105),
        (260, 200, 75, -115)]  # fmt: skip
EAR = [(-12, 0, -14, -14), (-4, 8, -2, -26), (12, 8, 0, -30), (30, 6, 2, -22), (44, 0, -6, -6)]
NOSE = PchipInterpolator([-16, -3, 16, 34, 41, 47], [0, 4, 13, 24, 20, 0])  # height above the face, by y
FIRST_MOVING_Y = 49
LAST_MOVING_Y = 136
OVERSAMPLING = 2  # across the image, so that the profile of the lips moves by less than a pixel
_GRID = np.linspace(-1, 1, 161, dtype=np.float32)
AZIMUTHS = np.pi * (0.4 * _GRID + 0.6 * _GRID**3)  # around a slice, closest together at the front
MOUTH_COLUMNS = slice(48, 113)


class Head:
    """One speaker's head as a camera sees it from `yaw` degrees, at `scale` pixels per millimetre."""

    def __init__(self, face: Face, yaw: float, shape: tuple[int, int], scale: float) -> None:
        self.face = face
        self.yaw = float(np.radians(yaw))
        self.scale = scale * face.size
        self.centre = shape[1] / 2 + 22 * np.sin(self.yaw) * self.scale, shape[0] / 2 - 12 * self.scale
        self.y = ((np.arange(shape[0], dtype=np.float32) - self.centre[1]) / self.scale)[:, None]
        self.moving_rows = slice(*np.searchsorted(self.y[:, 0], [FIRST_MOVING_Y, LAST_MOVING_Y]))

        # A canvas is [2, rows, columns]: the grey level, and the depth, which grows towards the camera.
        self.background = np.full((2, shape[0], shape[1] * OVERSAMPLING), -1e3, np.float32)
        self.background[0] = face.backdrop
        x, z = _compute_slices(NECK, self.y)
        neck = face.skin * (0.5 + 0.3 * _soft_step(self.y - 125 + 0.5 * (30 - z), 40))
        self._draw_surface(self.background, np.stack([x, z, _lerp(neck, 0.25, _soft_step(self.y - 150 - 0.2 * z, 3))]))
        x, z = _compute_slices(EAR, self.y)
        ear = face.skin * (0.85 - 0.45 * _gaussian(z + 10, 8, self.y - 17, 14))
        for side in (-72, 72):
            self._draw_surface(self.background, np.stack([x + side * face.breadth, z, ear]))
        self.rest_surface = _build_head_surface(face, self.y)
        canvas = self.background.copy()
        self._draw_surface(canvas, self.rest_surface)
        self.static_image = _convert_to_image(canvas)

    def render(self, lip_shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the uint8 image for `lip_shape` [5], and the mouth's [x, y, frontal width] in pixels."""
        face = self.face
        y = self.y[self.moving_rows]
        gap, spread, protrusion, teeth, jaw = map(float, lip_shape)
        rows = (y - jaw * _soft_step(y - face.mouth_y - 4, 24)) * self.scale + self.centre[1]
        upper_rows = rows[:, 0].astype(int)
        fraction = rows % 1
        surface = _lerp(self.rest_surface[:, upper_rows], self.rest_surface[:, upper_rows + 1], fraction).astype(
            np.float32
        )

        half_width = face.mouth_width * spread / 2
        corner_y = face.mouth_y + 0.3 * gap
        x, z, grey = surface[:, :, MOUTH_COLUMNS]
        row = np.searchsorted(y[:, 0], corner_y)
        corner_z = float(np.interp(half_width, x[row], z[row])) + 0.5 * protrusion
        edge_width = 1.3 / self.scale
        arch = np.maximum(1 - (x / half_width) ** 2, 0) ** 0.7
        width_mask = _soft_step(half_width - np.abs(x), edge_width)
        below_top = y - corner_y + 0.45 * gap * arch
        above_bottom = corner_y + 0.55 * gap * arch - y
        opening_distance = -np.minimum(below_top, above_bottom)  # distance from the opening
        is_upper_lip = below_top < above_bottom
        thickness = (
            face.lip_thickness
            * (1 + 0.04 * protrusion)
            * arch
            * np.where(is_upper_lip, 0.8 - 0.15 * _gaussian(x, 4), 1.15)
        )
        z += arch * (4 + 0.5 * protrusion) * _gaussian(
            opening_distance - 0.6 * thickness, 5.5
        ) + 0.6 * protrusion * _gaussian(x, 28, opening_distance, 15)
        grey[:] = _lerp(
            grey, face.skin * face.lip_shade, width_mask * _soft_step(thickness - opening_distance, edge_width)
        )
        grey *= 1 - 0.6 * _gaussian(opening_distance, 1.4) * _soft_step(half_width + 1 - np.abs(x), 3)
        teeth_mask = np.maximum(
            _soft_step(6 * teeth - below_top, edge_width), 0.6 * _soft_step(4 * teeth - 2 - above_bottom, edge_width)
        )
        opening = width_mask * _soft_step(-opening_distance, edge_width) * min(gap / edge_width, 1)
        grey[:] = _lerp(grey, 0.07 + 0.75 * teeth_mask * arch, opening)
        z[:] = _lerp(z, np.minimum(z, corner_z + 4 * arch), opening)

        canvas = self.background[:, self.moving_rows].copy()
        self._draw_surface(canvas, surface)
        image = self.static_image.copy()
        image[self.moving_rows] = _convert_to_image(canvas)
        mouth = -corner_z * np.sin(self.yaw), corner_y, 2 * half_width
        return image, np.array(mouth) * self.scale + (self.centre[0] - 0.5, self.centre[1], 0)

    def _draw_surface(self, canvas: np.ndarray, surface: np.ndarray) -> None:
        azimuth = self.face.light_azimuth + 0.6 * self.yaw
        light = 0.9 * np.sin(azimuth), -0.44, 0.9 * np.cos(azimuth)
        _draw_slices(canvas, surface.astype(np.float32, order="C"), light, self.yaw, self.scale, self.centre[0])


def _build_head_surface(face: Face, y: np.ndarray) -> np.ndarray:
    """The head without its mouth: x, z and grey level as [3, rows, azimuths]."""
    x, z = _compute_slices(SKULL, y)
    x *= face.breadth
    front_mask = _soft_step(z - 40, 30)
    abs_x = np.abs(x)
    eye_offset = abs_x - face.eye_x
    nose = face.nose * NOSE(np.clip(y, -16, 47)) * _gaussian(x, 7 + 5 * _soft_step(y - 22, 40))
    nostrils = _gaussian(abs_x - 14, 6, y - 39, 6)
    socket = _gaussian(eye_offset + 2, 19, y + 1, 12)
    cheeks = _gaussian(abs_x - 42, 20, y - 30, 20) - 2.4 * _gaussian(
        abs_x - 40, 21, y - 72, 26
    )  # hollow beside the mouth
    z += front_mask * (nose + 7 * nostrils - 8 * socket + 5 * _gaussian(eye_offset, 13, y, 7) + 5 * cheeks)

    shadows = 0.42 * socket + 0.75 * _gaussian(abs_x - 10, 5.5, y - 44, 2.8) + 0.25 * _gaussian(x, 17, y - 46, 4)
    shadows += 0.18 * _gaussian(abs_x - 20 - 0.55 * (y - 40), 4, y - 50, 16)  # the folds beside the nose
    grey = face.skin * (1 - front_mask * np.minimum(shadows, 0.9))
    lid = 5 * (1 - (eye_offset / 14) ** 2)
    eyeball = _lerp(0.7 * face.skin, 0.1, _soft_step(6.5 - np.hypot(eye_offset, y), 2))
    grey = _lerp(grey, eyeball, front_mask * _soft_step(lid - np.abs(y), 1.5))
    grey = _lerp(grey, 0.08, front_mask * _gaussian(y + lid, 1.8) * _soft_step(15 - np.abs(eye_offset), 3))
    grey = _lerp(
        grey,
        face.hair,
        front_mask * _gaussian(y + 18 - 0.008 * (eye_offset - 4) ** 2, 4) * _soft_step(21 - np.abs(eye_offset - 2), 8),
    )

    hairline = np.interp(z, [-70, -32, -14, 2, 8, 22, 42, 60], [80, 60, -10, -10, 12, 8, -35, face.hairline])
    hair = _soft_step(hairline - y, 8)
    texture = cv2.GaussianBlur(np.random.default_rng(0).normal(size=x.shape), (0, 0), 1)
    grey = _lerp(grey, face.hair, hair) * (1 + texture * (0.05 + 0.6 * hair))
    return np.stack([x * (1 + 0.06 * hair), z * (1 + 0.03 * hair), grey]).astype(np.float32)


def _compute_slices(outline: list[tuple[int, int, int, int]], y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return x and z [rows, azimuths] of the slices of the solid `outline`. Beyond its ends they shrink to a point."""
    table = np.array(outline)
    sizes = PchipInterpolator(table[:, 0], table[:, 1:])(np.clip(y, table[0, 0], table[-1, 0]))
    half_width, front, back = np.moveaxis(sizes, -1, 0)
    is_present = y >= table[0, 0]
    cosine = np.cos(AZIMUTHS)
    depth = (front - back) / 2 * np.sign(cosine) * np.abs(cosine) ** 0.9
    return is_present * half_width * np.sin(AZIMUTHS), (front + back) / 2 + is_present * depth


@numba.njit(cache=True, nogil=True, fastmath=True)
def _draw_slices(
    canvas: np.ndarray, surface: np.ndarray, light: tuple[float, float, float], yaw: float, scale: float, centre: float
) -> None:
    """Shade each point by its normal, and join neighbours along the row wherever they are nearest the camera."""
    x = surface[0]
    z = surface[1]
    grey = surface[2]
    row_count, point_count = x.shape
    cos = np.cos(yaw)
    sin = np.sin(yaw)
    for row in range(row_count):
        previous_row = max(row - 1, 0)
        next_row = min(row + 1, row_count - 1)
        per_mm = scale / (next_row - previous_row)
        last_column = 1e6
        last_depth = 0.0
        last_shade = 0.0
        for point in range(1, point_count - 1):
            nx = z[row, point - 1] - z[row, point + 1]
            nz = x[row, point + 1] - x[row, point - 1]
            ny = (
                -(
                    nx * (x[next_row, point] - x[previous_row, point])
                    + nz * (z[next_row, point] - z[previous_row, point])
                )
                * per_mm
            )
            illumination = (nx * light[0] + ny * light[1] + nz * light[2]) / np.sqrt(nx * nx + ny * ny + nz * nz + 1e-9)
            shade = grey[row, point] * (0.42 + 0.62 * max(illumination, 0.0))
            column = (centre + (x[row, point] * cos - z[row, point] * sin) * scale) * OVERSAMPLING - 0.5
            depth = x[row, point] * sin + z[row, point] * cos
            for pixel in range(max(int(last_column + 1), 0), min(int(column + 1), canvas.shape[2])):
                fraction = (pixel - last_column) / (column - last_column)
                pixel_depth = last_depth + fraction * (depth - last_depth)
                if pixel_depth > canvas[1, row, pixel]:
                    canvas[0, row, pixel] = last_shade + fraction * (shade - last_shade)
                    canvas[1, row, pixel] = pixel_depth
            last_column = column
            last_depth = depth
            last_shade = shade


def _convert_to_image(canvas: np.ndarray) -> np.ndarray:
    narrow = cv2.resize(canvas[0], None, fx=1 / OVERSAMPLING, fy=1, interpolation=cv2.INTER_LINEAR)
    return cv2.convertScaleAbs(narrow, alpha=255)


def _gaussian(u: np.ndarray, u_size: np.ndarray | float, v: np.ndarray | float = 0, v_size: float = 1) -> np.ndarray:
    return np.exp(-np.minimum((u / u_size) ** 2 + (v / v_size) ** 2, 30))


def _soft_step(distance: np.ndarray, width: float) -> np.ndarray:
    """A soft step from 0 to 1, half way where the distance is zero."""
    return (distance / width + 0.5).clip(0, 1)


def _lerp(start: np.ndarray | float, end: np.ndarray | float, fraction: np.ndarray) -> np.ndarray:
    return start + fraction * (end - start)
