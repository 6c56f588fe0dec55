"""Keys, receipts and tallies: who said what about a task, and what that proves. No I/O."""
