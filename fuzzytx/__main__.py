from fuzzytx.cli.main import main

main()
