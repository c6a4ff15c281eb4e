"""What the user chooses: settings, flags and seeds files."""
