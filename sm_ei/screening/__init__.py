"""The outlier screen of election returns."""
