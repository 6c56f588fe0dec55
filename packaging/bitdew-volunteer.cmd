@rem Runs the agent with the Python beside this file. -I keeps out the user's own Python settings.
@"%~dp0python\python.exe" -I -m volunteer %*
