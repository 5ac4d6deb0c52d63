"""Running recorded commands again, with the rights of whoever asks."""
