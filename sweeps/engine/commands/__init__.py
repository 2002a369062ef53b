"""One module for each `captune` command. Heavy imports wait until a command runs."""
