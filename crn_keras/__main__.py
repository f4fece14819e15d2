from crn_keras.cli import main

raise SystemExit(main())
