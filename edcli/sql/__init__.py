"""The building blocks of exported SQL."""
