"""Copy a data directory, with the mouth occluded by a synthetic hand for a third of each clip.

The copies are new videos, so the mouth finder has to detect the occlusion itself. DATA needs its mouths/.
"""

import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import av
import click
import cv2
import numpy as np

from speechread.cli.main import run_program
from speechread.cli.options import PATH_TYPE, executor_options
from speechread.io.archive import read_array, read_scp
from speechread.io.datadir import Utterance, list_table_paths, read_data_dir, write_data_dir
from speechread.io.files import write_atomically
from speechread.io.media.video import read_frames
from speechread.parallel.executor import Executor
from speechread.pipeline.step import Step

FRAME_RATE = 25
OCCLUDER_SIZE = (1.1, 0.7)  # half-axes in mouth widths


def draw_occluder(image: np.ndarray, x: float, y: float, width: float, tilt: float) -> np.ndarray:
    """Draw a skin-grey ellipse with the shadows of four fingers at (`x`, `y`). `tilt` is in radians."""
    mask = np.zeros(image.shape, np.float32)
    cv2.ellipse(mask, ((x, y), (2 * OCCLUDER_SIZE[0] * width, 2 * OCCLUDER_SIZE[1] * width), np.degrees(tilt)), 1.0, -1)
    rows, columns = np.ogrid[: image.shape[0], : image.shape[1]]
    finger_position = ((rows - y) * np.cos(tilt) - (columns - x) * np.sin(tilt)) / width
    hand = np.quantile(image[mask > 0], 0.7) * (0.75 + 0.3 * np.abs(np.sin(np.pi * finger_position / 0.35)) ** 0.5)
    return np.where(mask > 0, hand.clip(0, 255), image).astype(np.uint8)


def write_occluded_video(video_directory: Path, job: tuple[Utterance, str | None]) -> Utterance:
    utterance, boxes_entry = job
    if boxes_entry is None or utterance.video is None:
        return utterance
    boxes = read_array(boxes_entry)
    rng = np.random.default_rng(zlib.crc32(utterance.id.encode()))
    x, y, width = np.median(boxes[boxes[:, 5] > 0, 1:4], axis=0).tolist()
    images = [frame.image for frame in read_frames(utterance.video)]
    occluded_frame_count = len(images) // 3
    tilt = rng.uniform(-0.5, 0.5)
    start_index = rng.integers(len(images) - occluded_frame_count + 1)
    occluded = slice(start_index, start_index + occluded_frame_count)
    images[occluded] = [draw_occluder(image, x, y, width, tilt) for image in images[occluded]]
    path = video_directory / f"{utterance.id}.mp4"
    with write_atomically(path) as partial_path, av.open(str(partial_path), "w") as container:
        stream = container.add_stream("mpeg4", FRAME_RATE, {"qmax": "2"})
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.height, stream.codec_context.width = images[0].shape
        for image in images:
            planes = np.vstack([image, np.full((len(image) // 2, image.shape[1]), 128, np.uint8)])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode())
    return replace(utterance, video=str(path))


@click.command(help=__doc__)
@click.argument("data_directory", metavar="DATA", type=PATH_TYPE)
@click.argument("output_directory", metavar="COPY", type=PATH_TYPE)
@executor_options
def main(data_directory: Path, output_directory: Path, executor: Executor) -> None:
    boxes_path = data_directory / "mouths" / "boxes.scp"

    def run_step() -> None:
        boxes = read_scp(boxes_path)
        jobs = [(utterance, boxes.get(utterance.id)) for utterance in read_data_dir(data_directory)]
        write_data_dir(
            output_directory, executor.map(partial(write_occluded_video, output_directory.resolve() / "videos"), jobs)
        )

    Step(
        "cover-mouths",
        output_directory,
        [boxes_path],
        list_table_paths(output_directory),
        None,
        list_table_paths(data_directory),
    ).run(run_step)


if __name__ == "__main__":
    run_program(main)
