"""The ruler-dist command. Only this package prints and exits."""
