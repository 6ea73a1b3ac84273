"""One gang's share of one host: claim, pin, start, watch and stop the ranks."""
