"""Columns of free text, of tags, and of counts by level.

- `tokenizer` splits texts into words, by patterns that a database can apply too.
- `detection` decides which columns are text.
- `vocabulary` selects the tokens, which are words and pairs of words, and counts them in each text.
- `corpus` holds the distinct texts of a training column.
- `text_model` is a fitted linear function of the tokens.
"""
