from slim.cli.main import main

main()
