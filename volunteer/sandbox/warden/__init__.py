"""The warden: a small trusted process between the agent and each confined task process.

It starts with every task process, so it imports only the lightest of the standard library.
"""
