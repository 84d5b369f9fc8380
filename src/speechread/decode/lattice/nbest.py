"""N-best lists of a word lattice. The algorithm is in the search layer, which needs it too."""

from speechread.search.lattice.word_strings import iter_best_strings

best_strings = iter_best_strings
