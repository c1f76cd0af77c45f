"""Makes the archive of //deploy:package, and the wheel of //deploy:wheel."""
