from fabriccheck.cli.main import main

main()
