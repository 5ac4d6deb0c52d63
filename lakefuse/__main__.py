from lakefuse.cli.main import main

main()
