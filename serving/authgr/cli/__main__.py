from authgr.cli.main import main

main()
