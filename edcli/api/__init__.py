"""The Python interface: `edcli.fit`, `edcli.Model`, and the scikit-learn estimator and scorer."""
