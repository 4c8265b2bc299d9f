"""Tables in, ArviZ objects and netCDF files out."""
