"""Where the tests find the project's files."""

from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
CAPTURES = CHECKOUT.parent / "shared/data"  # real machines' files, which have licences of their own
