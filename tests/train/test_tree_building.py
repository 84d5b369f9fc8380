import numpy as np
from generated_speech import LANG, SERIAL_EXECUTOR, generate_shard

from speechread.acoustic.tree import CENTRAL_PHONE, LEFT_PHONE
from speechread.train.initialization import compute_equal_alignment
from speechread.train.tree_building import TreeSettings, build_tree

PHONE_COUNT = len(LANG.base_phones)
ROOT_COUNT = 3 * (PHONE_COUNT - 1)


def test_first_split_finds_relevant_context_and_leaves_fit_their_frames():
    shard, transcripts = generate_shard(80)
    alignment = compute_equal_alignment(LANG, 3, "audio", (shard, transcripts))
    contexts, context_indices = alignment.get_phone_contexts(shard.offsets)
    # Only the first state of "a" after "c" gets a different mean.
    is_shifted = alignment.get_state_indices(0) == 0
    is_shifted &= contexts[context_indices, CENTRAL_PHONE] == LANG.base_phones.index("a")
    is_shifted &= contexts[context_indices, LEFT_PHONE] == LANG.base_phones.index("c")
    frames = shard.load_frames("audio")
    frames[:] = np.random.default_rng(0).normal(size=frames.shape) + 5 * is_shifted[:, None]

    tree, _ = build_tree([shard], [alignment], "audio", LANG, 3, ROOT_COUNT + 1, TreeSettings(), SERIAL_EXECUTOR)
    densities = alignment.get_densities(tree, 0, shard.offsets)
    np.testing.assert_array_equal(densities == densities[is_shifted][0], is_shifted)

    settings = TreeSettings(min_leaf_frames=80)
    tree, gmm = build_tree([shard], [alignment], "audio", LANG, 3, 1000, settings, SERIAL_EXECUTOR)
    densities = alignment.get_densities(tree, 0, shard.offsets)
    assert tree.num_densities > ROOT_COUNT + 5
    for leaf in np.unique(densities):
        assert (densities == leaf).sum() >= 80
        np.testing.assert_allclose(gmm.means[leaf], frames[densities == leaf].mean(axis=0), atol=1e-4)
    all_contexts = np.indices((PHONE_COUNT, PHONE_COUNT, PHONE_COUNT, 4)).reshape(4, -1).T
    all_densities = tree.get_densities(all_contexts)
    assert 0 <= all_densities.min() <= all_densities.max() < gmm.num_densities
