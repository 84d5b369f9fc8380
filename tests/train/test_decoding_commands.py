"""`decode` and the commands that read its lattices, on generated features with a loop of four words."""

import json
import shlex
import shutil
from statistics import fmean

import pytest
from generated_speech import LEXICON, write_corpus

from speechread.evaluate.wer import count_word_errors
from speechread.io.tables import read_table
from speechread.lang.arpa import write_arpa
from speechread.lang.kneser_ney import estimate_kneser_ney

LATTICES = "@decode/dev/av/clean"


def parse_hypotheses(text):
    return {utterance_id: words for utterance_id, *words in map(str.split, text.splitlines())}


def read_hypotheses(root, system):
    return parse_hypotheses((root / "decode/dev" / system / "clean/hyp").read_text())


def read_info(root, system, set_name="dev"):
    return json.loads((root / "decode" / set_name / system / "clean/info.json").read_text())


def count_dev_errors(root, hypotheses):
    references = read_table(root / "dev/text")
    return sum(count_word_errors(text.split(), hypotheses[key]) for key, text in references.items())


def count_system_errors(root, system):
    return count_dev_errors(root, read_hypotheses(root, system))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("lattices")
    write_corpus(root / "train", 60, noise=(2.5, 2.5))
    write_corpus(root / "dev", 40, seed=1, noise=(4.5, 2.5))
    (root / "dict").mkdir()
    lexicon_lines = [f"{word} {' '.join(phones)}\n" for word, (phones,) in LEXICON.items()]
    (root / "dict/lexicon.txt").write_text("".join(lexicon_lines))
    write_arpa(root / "small.arpa", estimate_kneser_ney([list(LEXICON)], 1))
    # Estimated on the references, so that rescoring with it has a large effect.
    sentences = [text.split() for text in read_table(root / "dev/text").values()]
    write_arpa(root / "large.arpa", estimate_kneser_ney(sentences, 4))
    return root


@pytest.fixture(scope="module")
def run_command(root, speechread):
    """Train the models and decode dev. Return a function that runs a command line, where @NAME is a path in `root`."""

    def run_line(line, fails=False):
        return speechread(*(root / word[1:] if word[0] == "@" else word for word in shlex.split(line)), fails=fails)

    lda = "train-lda-mllt --num-iters 3 --dim 4 --audio-context 0 --video-context 0 20 30 @train @lang @ali"
    run_line(f"""chain prepare-lang @dict @lang
        + format-lm @lang @small.arpa @small
        + format-lm @lang @large.arpa @large
        + mkgraph @small @graph
        + mkgraph @large @large_graph
        + train-mono --totgauss 20 @train @lang @mono
        + align-si @train @lang @mono @ali
        + {lda} @audio
        + {lda} @video --stream video
        + train-av --num-iters 0 @train @lang @audio @video @av
        + decode --model @av --lm-weight 2 --lattice-beam 15 @graph @dev @decode""")
    return run_line


def test_lattice_commands_agree_with_decode_and_each_other(root, run_command):
    references = {key: text.split() for key, text in read_table(root / "dev/text").items()}
    hypotheses = read_hypotheses(root, "av")
    assert parse_hypotheses(run_command(f"lattice-best-path {LATTICES}").stdout) == hypotheses
    viterbi = parse_hypotheses(run_command(f"lattice-best-path --mbr false {LATTICES}").stdout)
    run_command("decode --model @av --system plain --lm-weight 2 --lattice-beam 0 @graph @dev @decode")
    assert read_hypotheses(root, "plain") == viterbi

    rows = [line.split("\t") for line in run_command(f"lattice-to-nbest --n 100000 {LATTICES}").stdout.splitlines()[1:]]
    assert {row[0]: row[-1].split() for row in rows if row[1] == "1"} == viterbi
    min_errors = sum(
        min(count_word_errors(reference, row[-1].split()) for row in rows if row[0] == key)
        for key, reference in references.items()
    )
    oracle_errors = int(run_command(f"lattice-oracle {LATTICES}").stdout.split()[3])
    assert oracle_errors == min_errors < count_dev_errors(root, hypotheses) / 2

    ctm = list(map(str.split, run_command(f"lattice-to-ctm-conf @dev {LATTICES}").stdout.splitlines()))
    assert {key: [row[4] for row in ctm if row[0] == key] for key in hypotheses} == hypotheses
    min_posteriors = {key: min((float(row[5]) for row in ctm if row[0] == key), default=0) for key in hypotheses}
    wrong_mean = fmean(value for key, value in min_posteriors.items() if hypotheses[key] != references[key])
    correct_mean = fmean(value for key, value in min_posteriors.items() if hypotheses[key] == references[key])
    assert wrong_mean < correct_mean


def test_kaldi_reads_copied_lattices(root, run_command, kaldi):
    (root / "lat").write_text(run_command(f"lattice-copy {LATTICES}").stdout)
    output = kaldi("lattice-best-path", "--acoustic-scale=0.5", f"ark:{root / 'lat'}", "ark,t:-").decode()
    symbols = {word_id: word for word, word_id in read_table(root / "lang/words.txt").items()}
    actual = {key: [symbols[word_id] for word_id in word_ids] for key, word_ids in parse_hypotheses(output).items()}
    assert actual == parse_hypotheses(run_command(f"lattice-best-path --mbr false {LATTICES}").stdout)


def test_tuning_on_lattices_lowers_errors(root, run_command):
    tuned = parse_hypotheses(run_command(f"lattice-best-path --tune-on {LATTICES} {LATTICES}").stdout)
    assert count_dev_errors(root, tuned) < count_system_errors(root, "av")


def test_rescoring_recovers_most_of_the_gain_of_direct_decoding(root, run_command):
    run_command("lmrescore @large.arpa @decode av rescored")
    run_command("decode --model @av --system large --lm-weight 2 @large_graph @dev @decode")
    baseline, rescored, direct = (count_system_errors(root, system) for system in ("av", "rescored", "large"))
    assert baseline - rescored > 0.6 * (baseline - direct) > 0  # a lattice lacks some paths
    run_command("lmrescore --tune-on dev --lm-weight 30 @large.arpa @decode av tuned")
    assert read_info(root, "tuned")["lm_weight"] < 30


def test_rescoring_reports_oov_words_and_keeps_all_utterances(root, run_command):
    write_arpa(root / "few.arpa", estimate_kneser_ney([["AB", "BA", "DC"]], 2))
    assert "ruled out: cad" in run_command("lmrescore @few.arpa @decode av few").stderr
    assert read_hypotheses(root, "few").keys() == read_hypotheses(root, "av").keys()


def test_tuning_recovers_from_distant_initial_weights(root, run_command):
    run_command("decode --model @audio --system far --insertion-penalty=-100 @graph @dev @decode")
    run_command("decode --model @audio --system near --tune-on @dev --insertion-penalty=-100 @graph @dev @decode")
    assert count_system_errors(root, "near") < count_system_errors(root, "far") / 2


@pytest.mark.full
def test_final_model_has_fewest_errors_in_clean_audio(root, run_command):
    write_corpus(root / "dev_0dB", 40, seed=2, noise=(2, 12))
    models = "mono", "audio", "video"
    for model in models:
        run_command(f"decode --model @{model} --tune-on @dev @graph @dev @decode")
    run_command("make-final-model --conditions 'clean 0dB' @graph @dev @mono @audio @video @final.model")
    run_command("decode @final.model @dev @decode")
    assert count_system_errors(root, "final") <= min(count_system_errors(root, model) for model in models)


def test_directory_without_lattices_is_rejected(root, run_command):
    for beam in 5, 0:
        run_command(f"decode --model @audio --system none --lattice-beam {beam} @graph @dev @decode")
    assert not list((root / "decode/dev/none/clean").glob("lat*"))
    for line in "lattice-oracle @decode/dev/none/clean", "lmrescore @large.arpa @decode none other":
        assert "has no lattices" in run_command(line, fails=True).stderr


def test_explicit_search_option_overrides_tuned_weights(root, run_command):
    run_command(
        "train-weights --tune-graph-weights false --lm-weight 3 --insertion-penalty 2 @graph @dev @audio @weights"
    )
    for option, expected in [("", 3), ("--lm-weight 10", 10), ("--lm-weight 77", 77)]:  # 10 is the option's default
        run_command(f"decode --model @audio --system override --tuned @weights {option} @graph @dev @decode")
        info = read_info(root, "override")
        assert (info["lm_weight"], info["insertion_penalty"]) == (expected, 2)


def test_explicit_audio_weight_is_kept_during_tuning(root, run_command):
    run_command("decode --model @av --system fixed --tune-on @dev --audio-weight 0.77 @graph @dev @decode")
    info = read_info(root, "fixed")
    assert info["audio_weight"] == 0.77
    assert (info["lm_weight"], info["insertion_penalty"]) != (10, 0)
    result = run_command(f"lattice-best-path --tune-on {LATTICES} --audio-weight 0.77 {LATTICES}")
    assert "audio weight 0.77" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--streams video", "only the video stream is decoded"),
        ("--fusion late", "--audio-weight and --fusion"),
        ("--tune-on @dev --weights gpd", "--audio-weight and --weights gpd"),
    ],
)
def test_inapplicable_audio_weight_is_rejected(run_command, options, message):
    result = run_command(f"decode --model @av --system rejected --audio-weight 0.3 {options} @graph @dev @decode", True)
    assert message in result.stderr


def test_weight_method_without_tuning_set_is_reported(run_command):
    result = run_command("decode --model @av --system untuned --weights gpd @graph @dev @decode")
    assert "--weights gpd has no effect without --tune-on" in result.stderr


def test_tuning_on_the_scored_set_is_reported(root, run_command):
    write_corpus(root / "test", 5, seed=3, noise=(4.5, 2.5))
    run_command("decode --model @audio --system both @graph @dev @test @decode")
    for line in (
        "lmrescore --tune-on test @large.arpa @decode both self_rescored",
        "decode --model @audio --system self_decoded --tune-on @test @graph @dev @test @decode",
        "lattice-best-path --tune-on @decode/test/both/clean @decode/test/both/clean",
    ):
        assert run_command(line).stderr.count("tuned on the set that is scored") == 1
    for system in "self_rescored", "self_decoded":
        assert read_info(root, system, "test")["tuned_on_scored_set"]
        assert "tuned_on_scored_set" not in read_info(root, system, "dev")


def test_weights_that_an_earlier_step_tuned_on_the_scored_set_are_reported(root, run_command):
    write_corpus(root / "tuning_set", 5, seed=4)
    write_corpus(root / "other_set", 5, seed=5)
    run_command("""chain train-weights @graph @tuning_set @audio @own_weights
        + make-final-model @graph @tuning_set @audio @own.model
        + decode --model @audio --system weights --tuned @own_weights @graph @tuning_set @other_set @decode
        + decode @own.model @tuning_set @other_set @decode""")
    for system in "weights", "own":
        assert read_info(root, system, "tuning_set")["tuned_on_scored_set"]
        assert "tuned_on_scored_set" not in read_info(root, system, "other_set")


def test_conditions_decoded_together_match_those_decoded_alone(root, run_command):
    write_corpus(root / "pair", 6, seed=6, noise=(1, 4))
    noisy_set = write_corpus(root / "pair_0dB", 6, seed=6, noise=(9, 4))
    shutil.rmtree(noisy_set / "lips")
    (noisy_set / "lips").symlink_to(root / "pair/lips")
    for system, conditions in ("together", "clean 0dB"), ("alone", "clean"), ("alone", "0dB"):
        run_command(f"decode --model @av --system {system} --conditions '{conditions}' @graph @pair @decode")
    together, alone = (
        [run_command(f"lattice-copy @decode/pair/{system}/{condition}").stdout for condition in ("clean", "0dB")]
        for system in ("together", "alone")
    )
    assert together == alone
    assert together[0] != together[1]


def test_audio_weight_from_lattices_is_as_good_as_the_best_search(root, run_command):
    options = "--model @av --lm-weight 2 --mbr false"
    run_command(f"decode {options} --system pooled --tune-on @dev --tune-graph-weights false @graph @dev @decode")
    errors = []
    for weight in 0.1, 0.3, 0.5, 0.7:
        run_command(f"decode {options} --system probe --lattice-beam 0 --audio-weight {weight} @graph @dev @decode")
        errors.append(count_system_errors(root, "probe"))
    assert count_system_errors(root, "pooled") <= 1.1 * min(errors) < max(errors)


def test_failing_set_leaves_finished_sets_up_to_date(root, run_command):
    broken = write_corpus(root / "broken", 3)
    (broken / "frame_shift").write_text("0.04\n")
    result = run_command("decode --model @audio --system partial @graph @dev @broken @decode", fails=True)
    assert "broken/feats.scp" in result.stderr
    assert "%WER" in run_command("lattice-oracle @decode/dev/partial/clean").stdout
    assert "is up to date" in run_command("decode --model @audio --system partial @graph @dev @decode").stderr
