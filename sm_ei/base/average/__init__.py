"""What every model average shares, after equations 6 to 8 of Imai and King."""
