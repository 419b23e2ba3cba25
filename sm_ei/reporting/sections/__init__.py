"""The report's content for each kind of result, which ``build_section`` returns."""
