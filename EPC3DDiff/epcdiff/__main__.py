from epcdiff.cli import main

raise SystemExit(main())
