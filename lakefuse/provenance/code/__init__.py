"""The code that a command ran: its script, its interpreter and its git checkout."""
