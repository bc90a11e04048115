"""The commands, a module per family. `main` finds them, and each imports heavy parts lazily."""
