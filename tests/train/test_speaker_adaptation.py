"""Per-speaker CMVN, SAT and two-pass decoding, on generated speakers with their own linear distortions."""

from dataclasses import replace

import numpy as np
import pytest
from generated_speech import (
    DIMS,
    SERIAL_EXECUTOR,
    generate_utterance,
    run_chain,
    write_dict_and_grammar,
    write_utterances,
)

from speechread.data.examples import read_examples_for_front_ends
from speechread.decode import mean_adaptation
from speechread.decode.decoder import Decoder
from speechread.decode.fmllr import compute_aligned_frames
from speechread.evaluate.wer import count_word_errors
from speechread.features.transforms import Cmvn, Features
from speechread.io.archive import read_array, read_scp
from speechread.io.datadir import STREAM_NAMES, read_data_dir
from speechread.lang.lang import Lang
from speechread.lang.pronunciation_probabilities import PronunciationObservation, estimate_pronunciation_probs
from speechread.model.model_file import read_system_with_graph
from speechread.model.system import DecodingConfig
from speechread.search.alignment import Alignment


def write_distorted_corpus(directory, speaker_count, utterances_per_speaker, seed):
    rng = np.random.default_rng(seed)
    ids = [f"s{speaker}-u{index:03}" for speaker in range(speaker_count) for index in range(utterances_per_speaker)]
    utterances = {utterance_id: generate_utterance(rng, noise=(2, 2)) for utterance_id in ids}
    for stream in STREAM_NAMES:
        distortions = np.eye(DIMS) + rng.normal(0, 0.35, (speaker_count, DIMS, DIMS))
        for utterance_id, (_, streams) in utterances.items():
            frames = streams[stream].frames
            frames[:] = (frames + 5) @ distortions[int(utterance_id[1])]
    write_utterances(directory, utterances)


@pytest.fixture(scope="module")
def root(tmp_path_factory, speechread):
    """The root directory of a small SAT experiment."""
    root = tmp_path_factory.mktemp("sat")
    write_distorted_corpus(root / "train", 6, 25, seed=0)
    write_distorted_corpus(root / "test", 5, 30, seed=1)
    write_dict_and_grammar(root)
    train_lda = "train-lda-mllt --cmvn speaker --dim 4 --audio-context 0 --video-context 0 --num-iters 5 30 60"
    commands = f"""prepare-lang @dict @lang + train-mono --cmvn speaker --totgauss 30 @train @lang @mono
        + align-si @train @lang @mono @ali + add-pron-probs @train @ali @probs
        + format-grammar @probs @grammar @lang_test + mkgraph @lang_test @graph
        + {train_lda} @train @lang @ali @audio + {train_lda} --stream video @train @lang @ali @video
        + train-av --num-iters 0 @train @lang @audio @video @av + align-fmllr @train @lang @av @av_ali
        + train-sat --num-iters 5 30 60 @train @lang @av_ali @audio_sat
        + train-sat --num-iters 5 --stream video 30 60 @train @lang @av_ali @video_sat
        + train-av --num-iters 0 @train @lang @audio_sat @video_sat @av_sat"""
    run_chain(speechread, root, commands)
    return root


def load_decoder_and_examples(root, model, mode):
    decoder = Decoder(read_system_with_graph(root / model, root / "graph"), mode)
    return decoder, read_examples_for_front_ends(root / "test", decoder.system.front_ends)


def count_decoding_errors(decoder, examples):
    config = DecodingConfig(replace(DecodingConfig().search, lm_weight=1.0, lattice_beam=0.0))
    pairs = zip(examples, decoder.decode_examples(examples, [config] * len(examples), SERIAL_EXECUTOR), strict=True)
    return sum(count_word_errors(example.words, result.words) for example, result in pairs)


@pytest.mark.parametrize("mode", ["audio", "video", "av"])
def test_two_pass_decoding_reduces_errors_on_new_speakers(root, mode):
    unadapted_error_count = count_decoding_errors(*load_decoder_and_examples(root, "av", mode))
    adapted_error_count = count_decoding_errors(*load_decoder_and_examples(root, "av_sat", mode))
    assert adapted_error_count < 0.8 * unadapted_error_count


def test_recording_and_data_directory_give_same_transforms(root):
    decoder, examples = load_decoder_and_examples(root, "av_sat", "av")
    utterances = [decoder.read_features(example) for example in examples if example.speaker == "s0"]
    recording_stats = decoder.estimate_speaker_stats(utterances, decoder.create_searches())
    directory_stats = decoder.adapt_examples(examples, SERIAL_EXECUTOR)[0].speaker_stats
    for stream in STREAM_NAMES:
        np.testing.assert_array_equal(recording_stats.fmllr[stream], directory_stats.fmllr[stream])


def test_single_short_utterance_gets_no_transform(root):
    decoder, examples = load_decoder_and_examples(root, "av_sat", "av")
    assert decoder.estimate_speaker_stats([decoder.read_features(examples[0])], decoder.create_searches()).fmllr == {}


def test_speaker_cmvn_matches_kaldi_up_to_global_scale(root, kaldi):
    decoder, examples = load_decoder_and_examples(root, "audio", "audio")
    features = f"scp:{root}/test/feats.scp"
    stats = f"ark:{root}/cmvn.ark"
    output = f"ark,scp:{root}/normalised.ark,{root}/normalised.scp"
    kaldi("compute-cmvn-stats", f"--spk2utt=ark:{root}/test/spk2utt", features, stats)
    kaldi("apply-cmvn", "--norm-vars", f"--utt2spk=ark:{root}/test/utt2spk", stats, features, output)
    kaldi_entries = read_scp(root / "normalised.scp")
    front_end = decoder.system.front_ends["audio"]
    cmvn = replace(front_end.transforms[0], prior_frames=1e-6)
    for example in examples[::10]:
        actual = example.compute_features({"audio": replace(front_end, transforms=(cmvn,))})["audio"].frames
        expected = read_array(kaldi_entries[example.id])
        np.testing.assert_allclose(actual / np.sqrt(cmvn.typical_variance), expected, atol=1e-4)


def test_cmvn_ignores_missing_frames_and_handles_constant_dimension():
    frames = np.array([[1, 7], [3, 7], [1000, 1000]], np.float32)
    features = Features(frames, np.array([1, 1, 0], np.float32))
    np.testing.assert_allclose(Cmvn().fit([features])(features).frames[:2], [[-1, 0], [1, 0]])


def test_pronunciation_and_silence_probs_are_smoothed_counts():
    lang = Lang.from_lexicon({"the": [["DH", "AH"], ["DH", "IY"]], "read": [["R", "EH", "D"], ["R", "IY", "D"]]})
    observations = [PronunciationObservation("the", ("DH", "AH"), False)] * 79
    observations.append(PronunciationObservation("the", ("DH", "IY"), True))
    estimated_lang = estimate_pronunciation_probs(lang, observations)
    assert [entry.probability for entry in estimated_lang.lexicon] == [1, 1, 1, 2 / 80]
    assert estimated_lang.silence_prob == pytest.approx((1 + 20 * 0.5) / (80 + 20))
    assert (estimated_lang.words, estimated_lang.phones) == (lang.words, lang.phones)


def test_silence_prob_matches_alignments(root):
    alignments = [Alignment(read_array(entry)) for entry in read_scp(root / "ali/ali.scp").values()]
    pause_count = sum((alignment.get_phone_segments().phones[1:] == 1).sum() for alignment in alignments)
    word_count = sum(len(utterance.words) for utterance in read_data_dir(root / "train"))
    assert Lang.read(root / "probs").silence_prob == pytest.approx((pause_count + 10) / (word_count + 20))


def test_mce_updates_sat_gmm_but_not_first_pass_gmm(root, speechread):
    speechread("train-mce", "--lm-weight", 1, root / "train", root / "lang", root / "audio_sat", root / "mce")
    ml_decoder, examples = load_decoder_and_examples(root, "audio_sat", "audio")
    mce_decoder, _ = load_decoder_and_examples(root, "mce", "audio")
    ml_am = ml_decoder.system.am
    mce_am = mce_decoder.system.am
    assert (ml_am.scorers["audio"].means == mce_am.scorers["audio"].means).all()
    assert (ml_am.sat_scorers["audio"].means != mce_am.sat_scorers["audio"].means).any()
    word_count = sum(len(example.words) for example in examples)
    assert count_decoding_errors(mce_decoder, examples) < 0.03 * word_count  # the ML model leaves little to gain


def test_mean_shifts_match_two_level_map_estimate():
    rng = np.random.default_rng(0)
    root_indexes = np.array([0, 1, 0, 1, 2])
    residuals = [rng.normal(1, 1, (count, 3)) for count in (50, 7, 0, 200, 0)]
    stats = np.array([[len(rows), *rows.sum(axis=0)] for rows in residuals])
    prior_count = int(mean_adaptation.PRIOR_FRAMES)
    for density, shift in enumerate(mean_adaptation.estimate_mean_shifts(stats, root_indexes)):
        siblings = [residuals[index] for index in np.flatnonzero(root_indexes == root_indexes[density])]
        root_shift = np.vstack([*siblings, np.zeros((prior_count, 3))]).mean(axis=0)
        expected = np.vstack([residuals[density], *[root_shift] * prior_count]).mean(axis=0)
        np.testing.assert_allclose(shift, expected, atol=2e-3)


def test_mean_shifts_of_an_utterance_come_from_the_other_utterances(root):
    decoder, examples = load_decoder_and_examples(root, "audio_sat", "audio")
    gmm = decoder.system.am.sat_scorers["audio"]
    raw_features = [decoder.read_features(example) for example in examples if example.speaker == "s0"]
    speaker = decoder.estimate_speaker_stats(raw_features, decoder.create_searches())
    _, utterances = decoder._run_first_pass(speaker, raw_features, decoder.create_searches())
    utterances *= mean_adaptation.MIN_FRAME_COUNT // sum(len(alignment.labels) for _, alignment in utterances) + 1

    def estimate_shifts(aligned):
        speakers = mean_adaptation.iter_adapted_speakers(decoder.system, speaker, aligned)
        return [next(speakers).mean_shifts.get("audio") for _ in range(2)]

    first_shifts, second_shifts = estimate_shifts(utterances)
    wrong_utterance = raw_features[1], utterances[0][1]
    changed_shifts = estimate_shifts([wrong_utterance, *utterances[1:]])
    np.testing.assert_allclose(changed_shifts[0], first_shifts, atol=2e-3)
    assert np.abs(changed_shifts[1] - second_shifts).max() > 0.02
    assert estimate_shifts(utterances[:3]) == [None, None]

    adapted_system = decoder.system.adapt_to_speaker(replace(speaker, mean_shifts={"audio": first_shifts}))
    frames, densities, _ = compute_aligned_frames(adapted_system, *utterances[0])["audio"]
    adapted_score, unadapted_score = (
        scorer.log_likelihoods(frames)[np.arange(len(frames)), densities].sum()
        for scorer in (adapted_system.am.scorers["audio"], gmm)
    )
    assert adapted_score > unadapted_score
