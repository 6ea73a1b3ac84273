"""Which hosts and devices are fit for jobs. Nothing here changes a job."""
