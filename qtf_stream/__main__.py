"""`python -m qtf_stream` is `qtf`."""

from qtf_stream.cli.main import main

if __name__ == "__main__":
    main()
