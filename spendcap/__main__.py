from spendcap.standalone.cli import main

main()
