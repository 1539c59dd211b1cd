"""The `hybrid-jax` command, which is also `python -m hybrid_jax`."""

import signal


def main() -> None:
    """Run a command."""
    # Ctrl-C then ends the process at once, even inside an import. Training puts it off by itself.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from hybrid_jax import cli

    cli.main()


if __name__ == "__main__":
    main()
