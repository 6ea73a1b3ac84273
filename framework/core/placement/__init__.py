"""Where a job runs. This package yields decisions, and changes no job."""
