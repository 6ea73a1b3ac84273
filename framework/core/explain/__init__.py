"""Why a job is waiting, in words. This package only reads."""
