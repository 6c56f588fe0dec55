"""The job model: what a job is, how records and values are encoded, and how a task runs."""
