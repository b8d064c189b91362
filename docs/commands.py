"""Print docs/commands.md, which is every command's `--help`."""

from typer.testing import CliRunner

from fuzzytx.cli.main import app

print("# Commands\n\nThis is the output of `--help`; `make docs` rewrites it.")
for arguments in [[], *([command.name] for command in app.registered_commands)]:
    help_text = CliRunner().invoke(app, [*arguments, "--help"], prog_name="fuzzytx", terminal_width=100).output
    print(f"\n## {' '.join(['fuzzytx', *arguments])}\n\n```text\n{help_text}```")
