"""The commands, which `main.py` lists. Slow imports go inside them, to keep `--help` fast."""
