"""A lake as one machine works with it: the store, staging and policy together, and the actions on them."""
