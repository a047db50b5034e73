"""The only part that runs inside the application. Standard library only."""
