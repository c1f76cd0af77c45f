"""Makes the archive of //deploy:package."""
