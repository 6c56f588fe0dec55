"""The agent that runs tasks on a volunteer's machine, and the `bitdew-volunteer` command."""
