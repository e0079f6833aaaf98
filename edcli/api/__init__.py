"""The Python interface: a thin layer on the same workflows as the commands."""
