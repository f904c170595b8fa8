"""Import and export: the ChanEst authors' `.h5` and `.mat` files, and NumPy's `.npz`."""
