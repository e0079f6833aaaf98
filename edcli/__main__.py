from edcli.cli.main import main

main()
