"""The command line. It is the only package that spells flags.

- `main`: the entry point. `app`: the Typer app. `flags`: Typer parameters from the option declarations.
- `commands`: each command's handler, which reads its input and calls the public function.
- `runner`: one run, from validation to the exit status. `inputs`, `outputs`, `stderr`: its files and messages.
"""
