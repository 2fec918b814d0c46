"""What building, tuning and serving must agree on: a launch's problem, a binary's verdict, and why entries differ."""
