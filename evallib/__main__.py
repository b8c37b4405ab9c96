from evallib.cli import main

raise SystemExit(main())
