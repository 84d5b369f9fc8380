"""Augmentation of frontal portraits: head rotation, lighting, beards, cameras, open and occluded mouths."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from speechread.features.video.training_data import PORTRAIT_POINTS, PORTRAIT_POSE, PORTRAIT_WINDOW

_X = PORTRAIT_POINTS.real.astype(np.float32)  # each pixel's position in mouth coordinates, [rows, columns]
_Y = PORTRAIT_POINTS.imag.astype(np.float32)
_RESOLUTION = PORTRAIT_WINDOW.resolution


class HeadView(NamedTuple):
    """The projection of a portrait that is mapped onto a rotated 3-D head. Each array is [rows, columns]."""

    source_columns: np.ndarray  # the portrait's column that each pixel shows; -1 for the background
    slope_x: np.ndarray  # of the head's surface, for shading
    slope_y: np.ndarray
    background_mask: np.ndarray  # 1 where the portrait shows no head


def _draw_bump(values: np.ndarray, mean: float, std: float) -> np.ndarray:
    return np.exp(-0.5 * ((values - mean) / std) ** 2)


def _sample_texture(rng: Generator, grid_size: int) -> np.ndarray:
    noise = rng.standard_normal((grid_size, grid_size), np.float32)
    return cv2.resize(noise, PORTRAIT_WINDOW[:2], interpolation=cv2.INTER_CUBIC)


def _draw_ellipse(centre: complex, radius_x: float, radius_y: float, sharpness: float) -> np.ndarray:
    return np.clip(sharpness * (1 - np.hypot((_X - centre.real) / radius_x, (_Y - centre.imag) / radius_y)), 0, 1)


def _sample_depth_map(rng: Generator) -> np.ndarray:
    """Return the depth of a random head at each pixel of a portrait, in mouth widths in front of the mouth corners."""
    scale = rng.uniform(0.9, 1.1)
    chin_y = rng.uniform(0.8, 1.1)
    nose_tip_y = rng.uniform(-0.85, -0.6)
    half_width = scale * np.interp(_Y, [-3.2, -2.4, -1.2, 0, chin_y - 0.3, chin_y], [0.9, 1.3, 1.4, 1.2, 0.9, 0.7])
    depth = rng.uniform(1.4, 1.9) * np.sqrt(np.maximum(1 - (_X / half_width) ** 2, 0))  # measured from the ears
    profile = [0.75, 1, rng.uniform(0.85, 1.02), 0.8, 0.35]
    depth *= np.interp(_Y, [-3.2, -2.2, chin_y - 0.2, chin_y, chin_y + 0.15], profile)
    nose = np.interp(_Y, [-1.5, nose_tip_y - 0.1, nose_tip_y + 0.05, nose_tip_y + 0.25], [0, 1, 1, 0])
    depth += rng.uniform(0.3, 0.6) * nose * _draw_bump(_X, 0, rng.uniform(0.14, 0.22))
    depth += rng.uniform(0, 0.2) * _draw_bump(_Y, -0.05, 0.3) * _draw_bump(_X, 0, 0.35)
    lips = _draw_bump(_Y, -0.1, 0.07) + _draw_bump(_Y, 0.15, 0.08) - rng.uniform(0, 2) * _draw_bump(_Y, 0.02, 0.05)
    depth += rng.uniform(0.02, 0.1) * lips * _draw_bump(_X, 0, 0.28)
    depth -= rng.uniform(0.05, 0.2) * _draw_bump(_Y, -1.35, 0.2) * _draw_bump(np.abs(_X), 0.55, 0.35)  # eye sockets
    return depth - depth.flat[np.abs(PORTRAIT_POINTS - 0.5).argmin()]


def sample_head_view(yaw: float, rng: Generator) -> HeadView:
    """Return a random head, rotated to the image's right by `yaw` radians about the midpoint of its mouth corners."""
    depth = _sample_depth_map(rng)
    source_columns = np.empty_like(_X)
    for row, rotated_x in enumerate(_X * np.cos(yaw) + depth * np.sin(yaw)):
        is_visible = rotated_x >= np.maximum.accumulate(rotated_x)  # the near side comes first, and occludes the rest
        source_columns[row] = np.interp(_X[row], rotated_x[is_visible], np.flatnonzero(is_visible), right=-1)
    if yaw > 0.7:  # the outline of the portrait would be stretched over the whole cheek
        outline = cv2.blur(np.argmax(depth > depth.min(), axis=1)[:, None] + rng.uniform(0, 8), (1, 9))
        source_columns = np.where(source_columns < 0, source_columns, np.maximum(source_columns, outline)).astype("f4")
    slope_y, slope_x = np.tanh(np.gradient(cv2.GaussianBlur(depth, (0, 0), 1.5), 1 / _RESOLUTION)).astype(np.float32)
    background_mask = cv2.blur((depth < depth.min() + 0.2).astype(np.float32), (5, 5))
    return HeadView(source_columns, slope_x, slope_y, background_mask)


def _sample_beard(rng: Generator) -> np.ndarray:
    """Return a gain map for a moustache, a goatee or both, around bare lips."""
    hair = _draw_ellipse(-0.22j, rng.uniform(0.6, 0.8), rng.uniform(0.2, 0.3), 3) * int(rng.random() < 0.7)
    if rng.random() < 0.7:
        goatee = _draw_ellipse(rng.uniform(0.4, 0.8) * 1j, rng.uniform(0.3, 1.4), rng.uniform(0.3, 0.9), 3)
        hair = np.maximum(hair, goatee)
    hair *= 1 - _draw_ellipse(0.06j, 0.6, rng.uniform(0.2, 0.35), 4)
    return 1 - hair * (rng.uniform(0.05, 0.7) + rng.uniform(0.03, 0.15) * _sample_texture(rng, 90))


def _open_mouth(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Part the lips and drop the jaw around a dark cavity with teeth and tongue. The mouth corners stay fixed."""
    opening = rng.uniform(0.15, 0.8)
    half_width = rng.uniform(0.36, 0.5)
    upper_fraction = rng.uniform(0.2, 0.45)
    arch = np.maximum(1 - (_X / half_width) ** 2, 0) ** rng.uniform(0.4, 0.8)
    top = -upper_fraction * opening * arch
    bottom = (1 - upper_fraction) * opening * arch
    face_shift = _draw_bump(_X, 0, 1.0) * opening
    lift = top + (-upper_fraction * face_shift - top) * (1 - _draw_bump(np.minimum(_Y - top, 0), 0, 0.3))
    drop = bottom + ((1 - upper_fraction) * face_shift - bottom) * (1 - _draw_bump(np.maximum(_Y - bottom, 0), 0, 0.3))
    source_y = np.where(_Y < 0, np.minimum(_Y - lift, 0), np.maximum(_Y - drop, 0))
    warped = _remap_image(image, _RESOLUTION * (_X - _X[0, 0]), _RESOLUTION * (source_y - _Y[0, 0]))
    skin_intensity = float(np.median(image[(np.abs(_X) < 0.7) & (np.abs(_Y) < 0.5)]))
    tongue = _draw_ellipse(1j * bottom.max(), 0.35, rng.uniform(0.1, 0.7) * opening, 2)
    cavity = rng.uniform(0.05, 0.45) + rng.uniform(0, 0.5) * tongue
    is_tooth = (top + rng.uniform(-0.05, 0.18) > _Y) | (bottom - rng.uniform(-0.1, 0.12) < _Y)
    cavity = np.where(
        is_tooth, rng.uniform(0.7, 1.5) * _draw_bump(_X, 0, 0.4) + 0.05 * _sample_texture(rng, 90), cavity
    )
    cavity_mask = cv2.GaussianBlur(((top < _Y) & (bottom > _Y)).astype(np.float32), (0, 0), 0.7)
    return warped + cavity_mask * (skin_intensity * cavity.astype(np.float32) - warped)


def _warp_face(image: np.ndarray, view: HeadView, rng: Generator) -> np.ndarray:
    """Project `image` under `view`, with random facial proportions and a random expression."""
    origin = PORTRAIT_POSE.centre
    x = (view.source_columns - origin.real) / _RESOLUTION
    y = _Y * np.where(_Y < 0, rng.normal(1, 0.07), rng.normal(1, 0.07))
    lip_mask = _draw_bump(x, 0, 0.7) * _draw_bump(y, 0, 0.35)
    smile = min(rng.exponential(0.3) - 0.2, 0.9)
    source_x = x * (1 - rng.normal(0.3 * smile, 0.1) * lip_mask)
    source_y = y + smile * (x * x - 0.25) * lip_mask
    return _remap_image(image, origin.real + _RESOLUTION * source_x, origin.imag + _RESOLUTION * source_y)


def _remap_image(image: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return cv2.remap(image, columns.astype("f4"), rows.astype("f4"), cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def render_portrait(portrait: np.ndarray, view: HeadView, rng: Generator) -> np.ndarray:
    """Return a random float32 variant of `portrait` under `view`. Its mouth stays at PORTRAIT_POSE."""
    image: np.ndarray = (portrait[:, ::-1] if rng.random() < 0.5 else portrait).astype(np.float32)
    if rng.random() < 0.3:
        image *= _sample_beard(rng)
    if rng.random() < 0.25:
        image = _open_mouth(image, rng)
    if rng.random() < 0.3:
        image += view.background_mask * (rng.uniform(10, 200) - image)
    image *= np.exp(rng.normal(0, 0.3) * view.slope_x + rng.normal(0.05, 0.15) * view.slope_y)
    image = _warp_face(image, view, rng)
    background = rng.uniform(10, 240) + rng.exponential(8) * _sample_texture(rng, 8)
    image = np.where(view.source_columns < 0, background, image)
    return image[:, ::-1] if rng.random() < 0.5 else image


def _draw_fingers(intensity: float, rng: Generator) -> np.ndarray:
    angle = rng.normal(0, 0.3) if rng.random() < 0.4 else rng.uniform(0, np.pi)
    distances = _Y * float(np.cos(angle)) + _X * float(np.sin(angle))
    creases = np.abs(np.sin(distances * rng.uniform(5, 12) + rng.uniform(0, 3))) ** (1 + rng.exponential(8))
    return intensity * (1 - rng.uniform(0.1, 0.7) * creases)


def occlude_mouth(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Occlude the mouth with a flat or textured patch, fingers, another image region, a blur or a codec's smear."""
    centre = complex(*rng.normal(0, 0.06, 2))
    radius_x = 0.6 + rng.exponential(0.4)
    radius_y = 0.33 + rng.exponential(0.25)
    if rng.random() < 0.3:  # the occluder enters from below
        centre += 1j
        radius_y += 1
    mask = _draw_ellipse(centre, radius_x * 1.2, radius_y * 1.15, rng.uniform(5, 30))
    if rng.random() < 0.5:
        mask = ((np.abs(_X - centre.real) < radius_x) & (np.abs(_Y - centre.imag) < radius_y)).astype(np.float32)
    intensity = rng.uniform(0, 255) if rng.random() < 0.5 else float(np.median(image[mask > 0])) * rng.uniform(0.8, 1.2)
    match rng.integers(9):
        case 0 | 1:
            occluder = np.full_like(image, intensity)
        case 2:
            occluder = intensity + rng.exponential(20) * _sample_texture(rng, int(rng.integers(4, 120)))
        case 3 | 4:
            occluder = _draw_fingers(intensity, rng)
        case 5 | 6:
            occluder = np.roll(image, (int(rng.integers(35, 140)), int(rng.integers(-40, 40))), axis=(0, 1))
        case 7:
            occluder = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.17, 0.4) * _RESOLUTION)
        case _:
            occluder = image[int(PORTRAIT_POSE.centre.imag - rng.uniform(0.4, 1) * _RESOLUTION)]
    return image + mask * (occluder - image)


def simulate_camera(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `image` as uint8, with random uneven lighting, gamma, exposure, blur and noise."""
    image = np.maximum(image, 1) / 255 * np.exp(rng.uniform(0, 0.2) * _sample_texture(rng, 5))
    image = image ** float(np.exp(rng.normal(0, 0.3)))
    brightness = rng.uniform(10, 50) if rng.random() < 0.15 else rng.uniform(50, 190)
    image *= brightness / image[60:130, 60:116].mean()
    image = cv2.GaussianBlur(image, (0, 0), 0.2 + min(rng.exponential(0.4), 1.6))
    noise = rng.exponential(min(brightness / 30, 1.5)) * _sample_texture(rng, 100)
    return np.clip(image + noise, 0, 255).astype(np.uint8)
