import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> None:
    """Print the script that completes commands, run ids, steps and flows.

    Put `eval "$(flow completion bash)"` in ~/.bashrc, the same with zsh in ~/.zshrc, or `flow completion fish | source`
    in config.fish.
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(click.get_current_context().find_root().command, {}, "flow", "_FLOW_COMPLETE").source())
