"""``python -m sm_ei`` is the command ``sm-ei``."""

from sm_ei.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
