"""What happens to jobs, tasks and executors, from submission to the end."""
