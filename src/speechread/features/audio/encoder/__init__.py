"""A frozen pretrained speech encoder as an extractor. Whisper's runs on numpy; `wav2vec` needs transformers."""
