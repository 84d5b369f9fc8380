"""The subcommands. The command `train-mono` of a module here is its function `train_mono_command`."""

# The sections of `speechread --help`, everyday commands first: title -> module -> command names.
SECTIONS = {
    "Use a model": {"recognition": "transcribe align preview estimate-offset info", "adaptation": "adapt"},
    "Set up a recipe": {"toolkit": "new-recipe plugins chain"},
    "Prepare data": {
        "data": "import-corpus validate-data-dir fix-data-dir copy-data-dir combine-data subset-data-dir split-data"
    },
    "Build a lexicon and a graph": {"lang": "prepare-dict prepare-lang train-lm format-lm format-grammar mkgraph"},
    "Find mouths": {"mouths": "find-mouth track-mouths train-mouth-model"},
    "Compute features": {
        "features": "add-noise make-mfcc make-mel-cepstra make-dct make-lip-images make-features import-feats "
        "compute-cmvn-stats"
    },
    "Train": {
        "training": "train-mono train-deltas train-lda-mllt train-sat train-av train-concat",
        "scorers": "train-neural train-scorer train-pretrained",
    },
    "Align training data": {"alignment": "align-si align-fmllr ali-to-ctm find-bad-utts add-pron-probs"},
    "Decode, tune and train discriminatively": {"decoding": "decode train-weights make-final-model train-mce"},
    "Train and decode isolated words": {"isolated_words": "train-words train-gpd decode-words"},
    "Work with lattices": {
        "lattices": "lmrescore lattice-best-path lattice-to-nbest lattice-to-ctm-conf lattice-oracle lattice-copy"
    },
    "Score": {"scoring": "score compute-wer compare confusions report plot-results measure-lag"},
}
COMMAND_MODULES = {
    name: module for section in SECTIONS.values() for module, names in section.items() for name in names.split()
}
