"""The forward pass of a wav2vec 2.0, HuBERT or WavLM encoder, with transformers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import transformers

from speechread.errors import InputError
from speechread.features.audio.encoder.checkpoint import SAMPLE_RATE, has_safetensors, report_load_errors
from speechread.parallel.devices import select_dtype, use_single_thread


class Wav2VecEncoder:
    @use_single_thread()
    def __init__(self, directory: Path, device: str) -> None:
        transformers.logging.set_verbosity_error()  # it would list the weights of a CTC head, which are not used
        transformers.logging.disable_progress_bar()
        options = {"trust_remote_code": False, "local_files_only": True}
        with report_load_errors(directory):
            self.feature_extractor = transformers.AutoFeatureExtractor.from_pretrained(directory, **options)
            options |= {"use_safetensors": has_safetensors(directory), "weights_only": True}
            model, loading_info = transformers.AutoModel.from_pretrained(directory, output_loading_info=True, **options)
        if missing_keys := [key for key in loading_info["missing_keys"] if key.startswith(("encoder.", "feature_"))]:
            raise InputError(f"{directory}: the encoder's weights lack {min(missing_keys)}")  # it would be random
        self.model = model.to(device, select_dtype(device)).eval()

    @use_single_thread()
    @torch.inference_mode()
    def encode(self, samples: np.ndarray, layers: Sequence[int]) -> list[np.ndarray]:
        """Return the float32 output [frames, hidden size] of each of `layers`, which are counted from 1."""
        inputs = self.feature_extractor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_values
        states = self.model(inputs.to(self.model.device, self.model.dtype), output_hidden_states=True).hidden_states
        return [states[layer][0].float().numpy(force=True) for layer in layers]
