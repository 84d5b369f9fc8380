"""The command that adapts a finished model to a speaker."""

from pathlib import Path
from typing import Any

import click

from speechread.adapt.speaker_adaptation import AdaptationSettings
from speechread.cli.clips import audio_track_option, language_options, model_option, offset_option
from speechread.cli.options import PATH_TYPE, config_option, device_option, settings_options
from speechread.pipeline.ownership import check_output_path
from speechread.recognition.adaptation_step import run_adaptation_step


@click.command()
@click.argument("clips", type=PATH_TYPE, nargs=-1, required=True)
@config_option
@model_option
@language_options
@click.option("--output", type=PATH_TYPE, required=True, help="Path of the adapted model.")
@click.option("--transcripts", type=bool, default=True, help="Use the clips' transcripts where they exist.")
@offset_option
@audio_track_option
@settings_options(AdaptationSettings)
@device_option
def adapt_command(clips: tuple[Path, ...], **arguments: Any) -> None:
    """Adapt a finished model to a new speaker, from a few clips with or without their transcripts.

    CLIPS are media files or data directories. A file's transcript is the .txt file of the same name beside it, if there
    is one. Without a transcript, the model's hypothesis is used, so that clean audio supervises the video stream. The
    ready English model has no video stream, and gains one for this speaker.

      speechread adapt --model exp/final.model --output exp/new-speaker.model clips/*.mp4

      speechread adapt --grammar commands.txt --output mine.model clips/*.mp4
    """
    check_output_path(arguments["output"])
    run_adaptation_step(clips, **arguments)
