"""Which pending job comes next."""
