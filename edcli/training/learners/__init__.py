"""The kinds of function that can be fitted. `edcli.training.registry` lists them."""
