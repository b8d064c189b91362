"""The declarations of every command and option.

An option is declared once, with its type, default, bounds, supported methods and help. The flags, the validation and
the `Args` sections of the public functions are derived from that. This package imports no numerical library, so that
printing the help is quick.

- `option`, `command`: the declaration classes and their validation.
- `shared`: options of several commands.
- `table_commands`, `analysis_commands`, `series_commands`, `model_commands`: the commands.
"""
