"""Lexicons, grammars and n-gram models, and the phone graphs made from them."""
