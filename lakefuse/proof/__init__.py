"""Evidence for outsiders: how a result was made, as a signed statement that needs no store to check."""
