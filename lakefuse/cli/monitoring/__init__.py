"""Commands whose answers are for other programs, which act on a lake's changes or watch its health."""
