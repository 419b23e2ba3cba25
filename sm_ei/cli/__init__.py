"""The command ``sm-ei``: a thin shell over the public calls.

``settings`` reads the TOML file and ``files`` the tables that it names. Each kind of analysis has a
module, whose ``prepare`` checks the input and returns the function that fits it and writes the output.
"""
