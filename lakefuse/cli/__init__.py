"""The command line. Each module imports heavy libraries only inside the commands that need them."""
