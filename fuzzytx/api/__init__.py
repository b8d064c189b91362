"""The public functions, one module per command. `decorator` connects each to its declaration in `fuzzytx.options`."""
